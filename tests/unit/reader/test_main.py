"""The real command, through the real pynvml and a libnvidia-ml.so.1."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time

import pytest

from gpuledger.simulator.machine import GIB, MigInstance, Workload
from tests.testbed.driver import DriverServer
from tests.testbed.objects import A, B, cards
from tests.testbed.processes import Scrape, eventually, free_port, http_get, run, running

CARD_BUSY = "sidecar_gpu_utilization_ratio"
ASKS = {"GPULEDGER_POD_GPU_REQUESTS": json.dumps({"main": {"count": 2, "share": 2, "sharing": "exclusive"}})}


@pytest.fixture
def driver():
    gpus = cards()
    gpus[0].workloads.append(Workload(os.getpid(), 0.5, 3 * GIB))
    gpus[1].has_gpm, gpus[1].instances = True, [MigInstance("MIG-1", "3g.24gb", 1, 24 * GIB)]
    gpus[1].workloads.append(Workload(os.getppid(), 0.7, GIB, instance=gpus[1].instances[0]))
    with tempfile.TemporaryDirectory() as folder, DriverServer(folder, gpus) as server:
        yield server


@contextlib.contextmanager
def sidecar(port=None, interval="500ms", **variables):
    port = port or free_port()
    with running(
        "gpuledger-reader",
        "--mode=sidecar",
        f"--listen=127.0.0.1:{port}",
        f"--interval={interval}",
        **ASKS,
        **variables,
    ) as process:
        process.get = lambda path: http_get(f"http://127.0.0.1:{port}{path}")
        process.metrics = lambda: Scrape(process.get("/metrics")[1])
        yield process


def last_line(process):
    message = json.loads(process.log().splitlines()[-1])["message"]
    assert message.startswith("totals of "), message
    return {name: float(hours) for name, hours in re.findall(r"(held|unknown) ([\d.]+)", message)}


def test_it_counts_up_to_its_end_and_not_only_to_its_last_round(driver):
    with sidecar(interval="10s", **driver.environment) as reader:
        held = "sidecar_container_gpu_held_seconds_total"
        eventually(lambda: reader.metrics().total(held) > 0)
        scraped = reader.metrics().total(held)
        time.sleep(0.5)
        reader.terminate()
        assert reader.wait(30) == 0
        assert last_line(reader)["held"] * 3600 > scraped + 0.7
    assert [caller.open_count for caller in driver.callers] == [0]


def test_it_reads_both_kinds_of_card_and_lets_go_on_sigterm(driver):
    with sidecar(**driver.environment) as reader:
        eventually(lambda: reader.metrics().value(CARD_BUSY, gpu_uuid=A) == 0.5)
        eventually(lambda: reader.metrics().value(CARD_BUSY, gpu_uuid=B) == pytest.approx(0.3, abs=0.03))
        assert reader.metrics().value("sidecar_gpu_memory_used_bytes", gpu_uuid=A) == 3 * GIB
        reader.terminate()
        assert reader.wait(30) == 0
        assert last_line(reader)["held"] > 0
    assert [caller.open_count for caller in driver.callers] == [0] and driver.nvml.gpm_samples_in_use == 0


def test_while_the_driver_hangs_scrapes_answer_and_make_no_call(driver):
    with sidecar(**driver.environment) as reader:
        eventually(lambda: reader.metrics().find(CARD_BUSY))
        driver.answering.clear()
        eventually(lambda: reader.metrics().problems == {"nvml-hung"})
        calls = driver.nvml.calls
        scrapes = [reader.metrics() for _ in range(50)]
        assert driver.nvml.calls == calls and not any(each.find(CARD_BUSY) for each in scrapes)
        ages = [each.value("sidecar_reader_last_reading_age_seconds") for each in scrapes]
        assert ages == sorted(set(ages)) and reader.get("/healthz")[0] == 503
        driver.answering.set()
        eventually(lambda: reader.metrics().find(CARD_BUSY))
        driver.answering.clear()
        eventually(lambda: reader.metrics().problems == {"nvml-hung"})
        reader.terminate()
        assert reader.wait(30) == 0
        assert last_line(reader)["unknown"] * 3600 > 2 * 4  # cards, and seconds until a hang is given up on


@pytest.fixture
def no_driver(tmp_path):
    """A file that cannot be loaded hides the real library, should this machine have one."""
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library" * 100)
    return {"LD_LIBRARY_PATH": str(tmp_path)}


def test_with_no_driver_and_a_taken_port_the_sidecar_stays_up_and_says_why(no_driver):
    with contextlib.ExitStack() as stack:
        squatter = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        reader = stack.enter_context(sidecar(squatter.getsockname()[1], **no_driver))
        eventually(lambda: "already in use" in reader.log() and "nvml-missing" in reader.log())
        squatter.close()
        status, text = eventually(lambda: reader.get("/healthz"))
        assert status == 503 and "runtime class" in text and reader.poll() is None
        assert not reader.metrics().find(CARD_BUSY)


def test_the_sidecar_loads_neither_grpc_nor_the_kubernetes_client():
    heavy = "{'grpc', 'kubernetes', 'typer', 'urllib3', 'yaml', 'gpuledger.simulator'}"
    code = f"import sys, gpuledger.reader.main; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [((), "--node-name"), (("--node-name=n",), "no cluster"), (("--interval=30s",), "keeps no older samples")],
)
def test_a_wrong_setting_is_named(flags, cause):
    done = run("gpuledger-reader", *flags)
    assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr


def test_doctor_surveys_the_driver_and_its_recording_gives_the_same_survey(driver, tmp_path):
    file = tmp_path / "run.jsonl"
    live = run("gpuledger", "doctor", "--gpu", "--duration=2s", "--record", file, "-o", "json", **driver.environment)
    whole, partitioned = json.loads(live.stdout)["cards"]
    assert whole["samples_per_second"] == pytest.approx(6, abs=1) and whole["mean_difference"] == pytest.approx(
        0, abs=1
    )
    assert (whole["support"]["samples"], partitioned["support"]["samples"]) == ("supported", "unsupported")
    assert "2 of 2 listed PIDs could be named" in live.stdout
    assert run("gpuledger", "doctor", "--gpu", "--replay", file, "-o", "json").stdout == live.stdout
    assert "exists" in run("gpuledger", "doctor", "--gpu", "--record", file, **driver.environment).stderr


def test_doctor_on_a_machine_with_no_driver_says_so_and_writes_nothing(no_driver, tmp_path):
    done = run("gpuledger", "doctor", "--gpu", "--record", tmp_path / "run.jsonl", **no_driver)
    assert (done.returncode, done.stdout) == (1, "") and "no NVIDIA driver" in done.stderr
    assert not (tmp_path / "run.jsonl").exists()
