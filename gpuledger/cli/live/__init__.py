"""`top -r` on a terminal."""
