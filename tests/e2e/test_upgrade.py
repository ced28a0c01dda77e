"""From the released image and chart to the working tree's, while pods run and the real Prometheus scrapes."""

import json
import os
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from tests.testbed import objects
from tests.testbed.kube import CHART, create, get, helm, kubectl, namespace
from tests.testbed.objects import claim, claims_of, container, job, ours, pod
from tests.testbed.processes import eventually
from tests.testbed.prometheus import ask

GIB = 1024**3
RELEASED_IMAGE = "localhost/gpuledger:release"
SIDECAR = {"gpuledger.io/sidecar": "true"}
# The queue, held share and duty of each job that runs throughout. No two work on one card, so sampling adds no noise.
JOBS = {
    "train": ("research", 0.25, 0.6),
    "claimed": ("research", 1.0, 0.8),
    "watched": ("vision", 0.25, 0.3),
    "notebook": ("dev", 0.5, 0.0),
}
CARDS = 4
STEADY = 10  # seconds that each reader must have counted in the report's period
SLACK = 1.5  # seconds: on a loaded machine, a new reader may need a round to learn who holds what


@pytest.fixture(scope="session")
def cards():
    """The released reader takes a card's timer for the wall time."""
    return objects.cards(CARDS)


@pytest.fixture(scope="session")
def bed(bare_bed):
    bare_bed.load_image("release")
    bare_bed.install("image.tag=release", chart=Path(os.environ["LAB_TOOLS"], "image/release/deploy/chart"))
    bare_bed.wait_for_reader()
    return bare_bed


def in_queue(queue):
    return {"kueue.x-k8s.io/queue-name": queue}


def start_jobs(bed):
    def submit(name, on=(), labels=None, wants=None, **spec):
        queue, share, duty = JOBS[name]
        main = container(load=f"{duty},2", **(wants or {"gpus": int(share * 4)}))
        return bed.start(job(name, main, labels=in_queue(queue) | (labels or {}), **spec), on=on)[0]

    template = create(claim("one", is_template=True))
    return {
        "train": submit("train", [bed.a]),
        "claimed": submit("claimed", wants={"claims": ["one"]}, resourceClaims=claims_of(template)),
        "watched": submit("watched", [bed.b], SIDECAR),
        "notebook": submit("notebook", [bed.a]),
    }


def wait_until_measured(bed):
    def measured():
        metrics = bed.metrics()
        for name, (_, _, duty) in JOBS.items():
            assert metrics.value("container_gpu_utilization_ratio", job_name=name) == pytest.approx(duty)

    eventually(measured, 90, 0.5)


def certificates(bed):
    """What is stored, what is published and what is served."""
    secret = get("secret", "gpuledger-webhook-tls", "-n", "gpuledger")
    webhooks = get("mutatingwebhookconfiguration", "gpuledger")["webhooks"]
    expiry = "webhook_certificate_expiry_timestamp_seconds"
    return {
        "secret": (secret["metadata"]["uid"], secret["data"]),
        "bundles": [each["clientConfig"]["caBundle"] for each in webhooks],
        "serials": [bed.scrape(each, 8080).one(expiry).labels["serial"] for each in bed.pods_of("webhook")],
    }


def stored_rounds(prometheus):
    """For each reader that Prometheus scraped, the older first: when it was scraped, and up to when it had counted."""
    found = ask(prometheus, "query", query="gpuledger_reader_last_round_timestamp_seconds[1h]")["result"]
    return sorted([(scraped, float(counted)) for scraped, counted in each["values"]] for each in found)


def wait_until_stored(prometheus, moment):
    eventually(lambda: stored_rounds(prometheus)[-1][-1][1] > moment, 90, 0.5)


def upgrade(bed, *flags):
    """Returns once only the new pods are left, so that no old one can answer for them."""
    helm("upgrade", "gpuledger", CHART, "-n", "gpuledger", "--wait", *flags)

    def images():
        return [each["spec"]["containers"][0]["image"] for each in get("pods", "-n", "gpuledger")["items"]]

    eventually(lambda: images() == [bed.image] * 3, 90, 0.5)
    wait_until_measured(bed)


def record_with_the_release(bed, folder):
    """Leaves there a recording of the driver, and what the released `doctor` made of it."""
    folder.chmod(0o777)
    doctor = container(
        image=RELEASED_IMAGE,
        command=["sh", "-c", "gpuledger doctor --gpu --duration=3s --record=/out/recording -o json >/out/facts"],
        env={"NVIDIA_VISIBLE_DEVICES": "all"},
        volumeMounts=[{"name": "out", "mountPath": "/out"}],
    )
    spec = {"hostPID": True, "restartPolicy": "Never", "volumes": [{"name": "out", "hostPath": {"path": str(folder)}}]}
    bed.start(pod("doctor", doctor, namespace="default", **spec))
    kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/doctor", "--timeout=90s")


@pytest.fixture(scope="module")
def story(bed, prometheus, tmp_path_factory):
    """Plays the upgrade, and gives what was seen on the way."""
    seen = SimpleNamespace(folder=tmp_path_factory.mktemp("release"))
    namespace("team-a")
    eventually(lambda: bool(ours(create(pod("probe"), "--dry-run=server"))), 60)
    seen.old_pods = start_jobs(bed)
    wait_until_measured(bed)
    wait_until_stored(prometheus, time.time())
    seen.since = int(time.time()) + 1
    assert bed.pods_of("reader")[0]["spec"]["containers"][0]["image"] == RELEASED_IMAGE
    seen.certificates = certificates(bed)
    record_with_the_release(bed, seen.folder)
    wait_until_stored(prometheus, seen.since + STEADY)

    # The harder way to upgrade: the new templates get only the values that the release had.
    upgrade(bed, "--reuse-values", "--set", "image.tag=lab")

    seen.submitted = time.time()
    late = job("late", container(gpus=1, load="0,1"), labels=in_queue("dev") | SIDECAR)
    (seen.new_pod,) = bed.start(late, on=[bed.b])
    eventually(lambda: bed.metrics().value("container_gpu_held_ratio", job_name="late") == 0.25, 60)
    seen.running = time.time()
    wait_until_stored(prometheus, seen.running + STEADY)
    seen.until = int(time.time())
    wait_until_stored(prometheus, seen.until)
    return seen


def test_the_secret_is_unchanged_and_the_new_webhook_serves_it(bed, story):
    assert certificates(bed) == story.certificates
    checks = {check["name"]: check["outcome"] for check in bed.json("doctor")["checks"]}
    assert set(checks.values()) == {"ok"} and "certificate" in checks


def test_running_pods_keep_their_annotations_and_are_not_restarted(story):
    def containers(of):
        statuses = of["status"].get("initContainerStatuses", []) + of["status"]["containerStatuses"]
        return [(each["containerID"], each["state"]) for each in statuses]

    for name, before in story.old_pods.items():
        queue, share, _ = JOBS[name]
        now = get("pod", before["metadata"]["name"], "-n", "team-a")
        assert ours(now) == ours(before) and containers(now) == containers(before)
        assert ours(now).items() >= {"job": name, "queue": queue, "user": "admin", "gpu-share": f"{share:g}"}.items()


def test_the_new_reader_and_cli_read_the_old_annotations(bed, story):
    """Only an annotation says who submitted a job."""
    metrics, rows = bed.metrics(), {row["name"]: row for row in bed.json("top", "job", "-n", "team-a")}
    for name, (queue, share, duty) in JOBS.items():
        assert metrics.value("container_gpu_held_ratio", job_name=name, queue=queue, user="admin") == share
        found = [rows[name][field] for field in ("queue", "user", "heldGPUs", "busyGPUs")]
        assert found == [queue, "admin", share, pytest.approx(duty, abs=0.03)]
    assert metrics.problems == set()


def test_the_old_sidecar_is_still_scraped_and_read(bed, prometheus, story):
    watched = get("pod", story.old_pods["watched"]["metadata"]["name"], "-n", "team-a")
    assert watched["spec"]["initContainers"][0]["image"] == RELEASED_IMAGE
    url = f"http://{watched['status']['podIP']}:9445"
    row = bed.json("top", "job", "watched", "-n", "team-a", "--reader", url)[0]
    assert (row["busyGPUs"], row["usedGPUMemory"]) == (pytest.approx(0.3, abs=0.05), 2 * GIB)
    memory = 'gpuledger_sidecar_container_gpu_memory_used_bytes{job_name="watched"}'
    eventually(
        lambda: [each["value"][1] for each in ask(prometheus, "query", query=memory)["result"]] == [f"{2 * GIB}"]
    )


def test_a_new_pod_is_annotated_as_the_old_ones_were_and_gets_the_new_sidecar(bed, story):
    assert ours(story.new_pod) == ours(story.old_pods["watched"]) | {"job": "late", "queue": "dev"}
    assert story.new_pod["spec"]["initContainers"][0]["image"] == bed.image


def test_a_recording_of_the_release_gives_the_same_facts(bed, story):
    replayed = bed.json("doctor", "--gpu", "--replay", story.folder / "recording")["cards"]
    for old, new in zip(json.loads((story.folder / "facts").read_text())["cards"], replayed, strict=True):
        assert new["support"].items() >= old["support"].items()
        assert (new["uuid"], new["mean_busy"]) == (old["uuid"], pytest.approx(old["mean_busy"]))
    assert sorted(card["mean_busy"] for card in replayed) == pytest.approx([0, 0.3, 0.6, 0.8])


@pytest.fixture(scope="module")
def timeline(bed, prometheus, story):
    """In seconds. The gap is what no scrape tells of."""
    eventually(lambda: stored_rounds(prometheus)[1][-1][1] > story.until + 2)
    old, _ = stored_rounds(prometheus)
    stopped, started = old[-1][1], bed.metrics().value("reader_start_time_seconds")
    # The kubelet's word that the reader was away then.
    state = bed.pods_of("reader")[0]["status"]["containerStatuses"][0]["state"]
    assert stopped - 1 < datetime.fromisoformat(state["running"]["startedAt"]).timestamp() < started
    return SimpleNamespace(whole=story.until - story.since, gap=started - stopped, last=story.until)


@pytest.mark.parametrize("by", ["queue", "job"])
def test_a_report_across_the_upgrade_counts_each_second_once(bed, prometheus, story, timeline, by):
    period = (f"--since={story.since}", f"--until={story.until}")
    report = bed.json("report", "--prometheus", prometheus, f"--by={by}", *period)
    rows = {row["name"]: row for row in [*report["rows"], report["total"]]}

    def seconds(name, column):
        return rows[name][f"{column}_hours"] * 3600

    def row_of(name, queue):
        return queue if by == "queue" else f"team-a/Job/{name}"

    shares, duties = Counter(), Counter()
    for name, (queue, share, duty) in JOBS.items():
        shares[row_of(name, queue)] += share
        duties[row_of(name, queue)] += duty
    late, observed = row_of("late", "dev"), timeline.whole - timeline.gap
    assert rows.keys() == {*shares, late, "(unallocated)", "(unobserved)", "TOTAL"}
    for name in {*shares, late}:
        least, most = shares[name] * (observed - SLACK), shares[name] * (observed + 0.1)
        if name == late:  # it got its replica between two moments, and a round books the interval before it
            least += 0.25 * (timeline.last - story.running)
            most += 0.25 * (timeline.last - story.submitted + SLACK)
        assert least <= seconds(name, "held") <= most, name
        assert seconds(name, "busy") == pytest.approx(duties[name] * observed, abs=duties[name] * SLACK), name
    assert seconds("(unobserved)", "held") == pytest.approx(CARDS * timeline.gap, abs=CARDS * SLACK)
    assert seconds("(unobserved)", "unknown") == seconds("(unobserved)", "held")
    assert seconds("TOTAL", "held") == pytest.approx(CARDS * timeline.whole, abs=0.5)


def test_a_further_upgrade_takes_the_new_defaults_and_keeps_the_secret(bed, story):
    """It replaces the reader again, so it comes last."""

    def node_labels():
        values = helm("get", "values", "gpuledger", "-n", "gpuledger", "--all").stdout
        return yaml.safe_load(values)["reader"]["gpuNodeLabels"]

    defaults = yaml.safe_load((CHART / "values.yaml").read_text())["reader"]["gpuNodeLabels"]
    assert node_labels() != defaults
    upgrade(bed, "--reset-then-reuse-values")
    assert node_labels() == defaults
    assert certificates(bed) == story.certificates
