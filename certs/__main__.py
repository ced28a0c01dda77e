from certs.main import main

main()
