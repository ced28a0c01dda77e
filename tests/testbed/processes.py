"""Running the product's commands as a user does, on loopback."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def eventually(check, seconds=30, every=0.1):
    """The first true result of `check`, which may also fail an assertion until then."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result is None or result, f"still {result!r} after {seconds} s"
            return result
        except (AssertionError, OSError, LookupError):
            if time.monotonic() > deadline:
                raise
        time.sleep(every)


def _ports():
    """Below those that the kernel gives out by itself, and apart from the other workers'."""
    first = 12000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 6 * 3000
    return (first + number % 3000 for number in itertools.count(os.getpid() * 37))


_PORTS = _ports()


def free_port():
    """It stays free until the process that is given it has started."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


def environment(**more):
    """Outside the lab, no command may find the developer's own cluster or Prometheus."""
    hidden = ("GPULEDGER_", "KUBERNETES_", "PROMETHEUS_", "NO_COLOR", "FORCE_COLOR")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    return (
        kept
        | ({} if "LAB" in kept else {"KUBECONFIG": os.devnull})
        | {"no_proxy": "*", "ARENA_CONFIG": os.devnull}
        | more
    )


def run(command, *arguments, stdin=None, **variables):
    return subprocess.run(
        [BIN / command, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        env=environment(**variables),
        timeout=120,
    )


@contextlib.contextmanager
def running(command, *arguments, **variables):
    """Yields the process; its `log()` is what it has printed."""
    with tempfile.NamedTemporaryFile() as log:
        program = BIN / command if (BIN / command).exists() else command
        process = subprocess.Popen(
            [program, *map(str, arguments)], stdout=log, stderr=log, env=environment(**variables)
        )
        process.log = Path(log.name).read_text
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def http_get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Scrape:
    def __init__(self, text):
        self.text = text.decode() if isinstance(text, bytes) else text
        self.samples = [each for family in text_string_to_metric_families(self.text) for each in family.samples]

    def find(self, name, /, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name in (name, f"gpuledger_{name}")
            and all(sample.labels.get(key, "") == value for key, value in labels.items())
        ]

    def one(self, name, /, **labels):
        found = self.find(name, **labels)
        assert len(found) == 1, f"{len(found)} samples of {name} {labels}"
        return found[0]

    def value(self, name, /, **labels):
        """None where there is no sample."""
        return self.one(name, **labels).value if self.find(name, **labels) else None

    def total(self, name, /, **labels):
        return sum(sample.value for sample in self.find(name, **labels))

    @property
    def problems(self):
        return {each.labels["problem"] for each in self.samples if each.name.endswith("reader_problem")}
