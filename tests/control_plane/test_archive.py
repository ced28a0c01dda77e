"""`gpuledger archive` on the real Prometheus, into a folder and into a bucket of a real S3 server."""

import dataclasses
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import pytest

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive.files import Archive
from gpuledger.ledger.archive.storage import storage_at
from tests.testbed import s3
from tests.testbed.archive import Store, catch_up, gathered, hours, same
from tests.testbed.drawn_histories import REPLICAS, one_card, restarted
from tests.testbed.histories import World
from tests.testbed.processes import environment, free_port, run
from tests.testbed.prometheus import History

WORLD = World([one_card(*restarted(20.5))], REPLICAS, stored=(0, 56), down=[(22, 27)], interval=240)
PERIOD = ("--since=2025-03-03T01:00Z", "--until=2025-03-05T01:00Z")
# A real SIGKILL, with the lock held and the second day's bytes written but not yet in place.
DYING = """
import os, pathlib, signal
from gpuledger.cli.main import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda a, b: os.kill(os.getpid(), signal.SIGKILL) if "03-04" in str(b) else replace(a, b)
main()
"""


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, s3.served(tmp_path_factory.mktemp("s3"), patch) as url:
        yield url


def serve(folder, stored):
    history = History()
    for series in dataclasses.replace(WORLD, stored=stored).series():
        history.add(*series)
    return history.served(folder)


@pytest.fixture(scope="module")
def early(endpoint, tmp_path_factory):
    """The S3 server is started first, since it takes no data in its first 15 seconds."""
    with serve(tmp_path_factory.mktemp("early"), (0, 36)) as url:
        yield url


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """It has dropped the first day."""
    with serve(tmp_path_factory.mktemp("late"), (30.5, 56)) as url:
        yield url


@pytest.fixture(params=["folder", "bucket"])
def place(request, endpoint, tmp_path):
    return str(tmp_path / "archive") if request.param == "folder" else f"s3://{s3.BUCKET}/{tmp_path.name}"


def archive(place, prometheus):
    done = run("gpuledger", "archive", "--archive", place, "--prometheus", prometheus)
    assert done.returncode == 0, done.stderr
    return done


def billed(place, *flags):
    done = run("gpuledger", "report", "--archive", place, *PERIOD, "-o", "json", *flags)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return pytest.approx(report["total"]["held_hours"], abs=0.1), " ".join(report["notes"])


def test_a_killed_run_leaves_whole_days_and_no_lock(early, late, tmp_path):
    command = [sys.executable, "-c", DYING, "archive", "--archive", tmp_path, "--prometheus", early]
    assert subprocess.run(command, env=environment(), capture_output=True).returncode == -signal.SIGKILL
    query = f"SELECT sum(held_seconds) / 3600 FROM '{tmp_path}/**/*.parquet' WHERE hour > '2025-03-03'"
    assert duckdb.sql(query).fetchall() == [(pytest.approx(23),)]
    assert archive(tmp_path, early).stdout.startswith("2025-03-04  12 node-hours written\nWrote 1 file ")
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {".gpuledger", "entries.parquet"}

    assert billed(tmp_path, "--prometheus", late)[0] == 48
    held, notes = billed(tmp_path, "--prometheus", f"http://127.0.0.1:{free_port()}")
    assert held == 35 and "What the archive lacks is left out: cannot reach" in notes


def test_runs_at_once_on_stores_that_have_different_hours(early, late, place):
    with ThreadPoolExecutor() as pool:
        assert [done.stderr for done in pool.map(archive, [place] * 2, (early, late))] == ["", ""]
    assert billed(place)[0] == 48


@pytest.mark.parametrize("before", [0, 1])
def test_a_run_that_is_overtaken_between_reading_and_writing_adds_to_the_winners_file(place, before, monkeypatch):
    catch_up(place, Store(hours(0, before)), before)
    kind = type(storage_at(place))

    def overtaken(*arguments):
        monkeypatch.undo()
        catch_up(place, Store(hours(0, 9)), 9)
        return kind.replace(*arguments)

    monkeypatch.setattr(kind, "replace", overtaken)
    assert catch_up(place, Store(hours(0, 3), hours(0, 3, "gpu-2")), 3).errors == []
    same(gathered(place, 0, 24), hours(0, 9) + hours(0, 3, "gpu-2"))


def test_a_file_of_a_bucket_is_known_by_its_end_and_a_damaged_one_is_named(endpoint, monkeypatch):
    place, key = f"s3://{s3.BUCKET}/damaged", "damaged/cluster_key=_/day=2025-03-03/entries.parquet"
    catch_up(place, Store(hours(0, 2)), 2)
    files = Archive(storage_at(place))
    ((day, size),) = files.sizes.items()
    for length in (size - 50, 50):  # more than the footer, and less
        monkeypatch.setattr("gpuledger.ledger.archive.files._FOOTER_BYTES", length)
        assert files.contents(day).whole == {0b11: ["gpu-1"]}
    s3.client(endpoint).put_object(Bucket=s3.BUCKET, Key=key, Body=b"")
    with pytest.raises(GpuledgerError, match=f"{key} is damaged: it is empty"):
        files.contents(day)


@pytest.mark.parametrize(
    ("where", "secret", "message"),
    [
        (f"{s3.BUCKET}/typo", s3.SECRET, "there is no archive in s3://ledger/typo"),
        ("typo", s3.SECRET, "cannot list s3://typo: the server answered 404 NoSuchBucket"),
        (s3.BUCKET, "made-up-wrong", "cannot list s3://ledger: the server answered 403 SignatureDoesNotMatch"),
    ],
)
def test_a_bucket_that_cannot_be_read(endpoint, monkeypatch, where, secret, message):
    s3.use(monkeypatch, endpoint, secret=secret)
    with pytest.raises(GpuledgerError, match=message):
        gathered(f"s3://{where}", 0, 1)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_no_secret_is_in_a_message(monkeypatch, scheme):
    s3.use(monkeypatch, f"{scheme}user:made-up-password@127.0.0.1:{free_port()}")
    with pytest.raises(GpuledgerError, match="cannot list s3://ledger: ") as failure:
        gathered("s3://ledger", 0, 1)
    assert "made-up" not in str(failure.value)


@pytest.mark.parametrize("status", [200, 501], ids=["ignores them", "refuses them"])
def test_a_server_with_no_conditional_writes_is_found_out(monkeypatch, tmp_path, status):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status if self.headers["If-Match"] or self.headers["If-None-Match"] else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, (tmp_path / "day").open("w+b") as file:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        s3.use(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        bucket = storage_at("s3://ledger")
        assert "has no conditional writes" in bucket.prepare()[0] and bucket.replace("day", file, None)
        server.shutdown()
