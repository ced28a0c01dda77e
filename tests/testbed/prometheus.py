"""A real Prometheus on loopback, filled with what a simulated node's reader exported."""

import contextlib
import json
import subprocess
import time
from collections import defaultdict
from urllib.parse import parse_qsl, urlencode, urlsplit

import urllib3

from gpuledger.errors import GpuledgerError
from tests.testbed.api import serving
from tests.testbed.processes import eventually, free_port, http_get, running


class History:
    def __init__(self):
        self._lines = defaultdict(list)

    def scrape(self, exposition, moment, instance="10.0.0.1:9445", job="gpuledger", keep=None):
        for line in exposition.decode().splitlines():
            name, _, rest = line.partition("{")
            if not line.startswith("#") and (keep is None or name in keep):
                self._lines[name].append(f'{name}{{instance="{instance}",job="{job}",{rest} {moment:.3f}\n')

    def add(self, name, labels, times, values):
        series = f"{name}{{{','.join(f'{key}={json.dumps(value)}' for key, value in labels.items())}}}"
        self._lines[name] += (
            f"{series} {float(value)!r} {moment:.3f}\n" for moment, value in zip(times, values, strict=True)
        )

    def backfill(self, folder):
        """Adds it to the blocks of a Prometheus in this folder."""
        source = folder / "history.txt"
        with source.open("w") as file:
            for lines in self._lines.values():
                file.writelines(lines)
            file.write("# EOF\n")
        command = ["promtool", "tsdb", "create-blocks-from", "--max-block-duration=400h", "openmetrics"]
        subprocess.run([*command, source, folder / "data"], check=True, stdout=subprocess.DEVNULL)
        source.unlink()

    def served(self, folder):
        """Yields its URL."""
        self.backfill(folder)
        return prometheus_on(folder)


@contextlib.contextmanager
def prometheus_on(folder, *more, config="{}"):
    (file := folder / "prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    flags = (f"--config.file={file}", f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address={address}")
    with running("prometheus", *flags, "--storage.tsdb.retention.time=30d", *more):
        eventually(lambda: http_get(f"http://{address}/-/ready")[0] == 200, 60)
        yield f"http://{address}"


@contextlib.contextmanager
def victoria_metrics(folder, series):
    """The real one, with these series: names, labels, times and values. Yields its URL."""
    address = f"127.0.0.1:{free_port()}"
    flags = (f"-httpListenAddr={address}", f"-storageDataPath={folder}", "-retentionPeriod=100y", "-loggerLevel=ERROR")
    lines = (
        {
            "metric": {"__name__": name, **labels},
            "values": list(map(float, values)),
            "timestamps": [round(each * 1000) for each in times],
        }
        for name, labels, times, values in series
    )
    with running("victoria-metrics", *flags):
        eventually(lambda: http_get(f"http://{address}/health")[0] == 200, 60)
        body = "\n".join(map(json.dumps, lines)).encode()
        assert urllib3.request("POST", f"http://{address}/api/v1/import", body=body, timeout=60).status == 204
        assert http_get(f"http://{address}/internal/force_flush")[0] == 200
        yield f"http://{address}"


def ask(url, path, **parameters):
    status, text = http_get(f"{url}/api/v1/{path}?{urlencode(parameters)}")
    assert status == 200, text
    return json.loads(text)["data"]


def answering(store):
    """For `serving`: Prometheus's query API over a SimulatedStore."""

    def answer(request):
        address = urlsplit(request.path)
        asked = dict(parse_qsl(address.query))
        if address.path.endswith("/runtimeinfo"):
            return 200, {"status": "success", "data": {"storageRetention": store.retention()}}
        try:
            if is_range := address.path.endswith("/query_range"):
                found = store.stepped(asked["query"], *(float(asked[name]) for name in ("start", "end", "step")))
            else:
                found = store.at(float(asked.get("time", time.time()))).raw(asked["query"])
        except GpuledgerError as error:
            return 400, {"status": "error", "error": str(error)}
        results = [
            {"metric": labels, "values": [[at, repr(value)] for at, value in points]} for labels, points in found
        ]
        if not is_range and not asked["query"].endswith("]"):
            results = [{"metric": each["metric"], "value": each["values"][0]} for each in results]
        return 200, {"status": "success", "data": {"result": results}}

    return answer


def serving_store(store):
    """Yields its URL."""
    return serving(answering(store))
