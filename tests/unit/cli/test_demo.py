from tests.testbed.processes import run


def test_the_demo_says_that_it_is_simulated_and_shows_each_part():
    done = run("gpuledger", "demo", GPULEDGER_CERT_SECRET="would-need-a-cluster")
    assert (done.returncode, done.stderr) == (0, "") and "SIMULATED" in done.stdout.splitlines()[0]
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["gpu-share", "-", "0.5", "0.25", "0.25"] in rows
    assert "restartPolicy Always" in done.stdout and "replicas-same-card" in done.stdout
    assert ["root.dev", "0.50", "0.00", "0.50", "0.00", "0.02", "1.00"] in rows and "covers 100%" in done.stdout
    assert ["1.", "Release", "dev/Pod/notebook"] in rows and "Owner: bo. Saving: 1.00." in done.stdout
    true_and_found = [(float(row[1][:-1]), float(row[3][:-1])) for row in rows[-3:]]
    assert [true for true, _ in true_and_found] == [0, 50, 30] and all(
        abs(true - found) < 1 for true, found in true_and_found
    )
