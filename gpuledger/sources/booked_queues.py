"""The queues that readers booked the seconds of finished jobs to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuledger.cluster.applications import Applicant
from gpuledger.cluster.queues import ROOT, is_under
from gpuledger.metrics import Metric
from gpuledger.sources.figures import Labels, Sample, Source
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.promql import matchers, one_of
from gpuledger.units import DAY, HOUR
from gpuledger.workloads import yunikorn

_JOB = ("namespace", "job_kind", "job_name")
_BOOKING = (*_JOB, "pod_uid", "queue")
_UNDER_YUNIKORN = {"scheduler": yunikorn.SCHEDULER}
_MOST_NAMES = 50  # in a URL
_LONGEST_SEARCH = 35 * DAY
_PATIENCE = 10


def live_bookings(source: Source, scope: Labels) -> list[Sample]:
    """A reader keeps a container's counters for some minutes after its end."""
    return source.query([Metric.HELD_SECONDS], {**scope, **_UNDER_YUNIKORN}, _BOOKING)[Metric.HELD_SECONDS]


def stored_bookings(store: Prometheus, finished: Sequence[Applicant], now: float) -> list[Sample]:
    """The counters too: a short job can begin and end between two scrapes."""
    values = {"namespace": {each.job[0] for each in finished}, "job_name": {each.job[2] for each in finished}}
    narrowed = [one_of(label, sorted(names)) for label, names in values.items() if len(names) <= _MOST_NAMES]
    seconds = min(max(now - min(each.ended or now for each in finished), 0) + HOUR, _LONGEST_SEARCH)
    chosen = f"{matchers(_UNDER_YUNIKORN, *narrowed)}[{seconds:.0f}s]"
    series = " or ".join(f"last_over_time({each.series}{chosen})" for each in (Metric.INFO, Metric.HELD_SECONDS))
    return store.instant(f"max by ({','.join(_BOOKING)},job_uid,queue_basis) ({series})", _PATIENCE)


def booked_queues(finished: Iterable[Applicant], bookings: Sequence[Sample]) -> dict[str, str]:
    """By UID, where YuniKorn had confirmed it. A counter does not say so, but only YuniKorn overrules a wish."""
    of_pod, of_job, job_uids = defaultdict(list), defaultdict(list), {}
    for labels, _ in sorted(bookings, key=lambda each: (each.labels.get("queue_basis") != "confirmed", -each.value)):
        of_pod[labels.get("pod_uid")].append(labels)
        of_job[tuple(labels.get(name, "") for name in _JOB)].append(labels)
        if labels.get("job_uid"):
            job_uids[labels.get("pod_uid")] = labels["job_uid"]
    wishes = {
        (labels.get("pod_uid"), labels.get("queue"))
        for labels, _ in bookings
        if labels.get("queue_basis") == "requested"
    }

    def is_confirmed(labels: Labels, wish: str) -> bool:
        queue = labels.get("queue", "")
        overrules = queue != wish and is_under(queue, ROOT) and (labels.get("pod_uid"), queue) not in wishes
        return overrules or labels.get("queue_basis") == "confirmed"

    found = {}
    for each in finished:
        # An earlier job of the same name is not this one.
        namesakes = (labels for labels in of_job[each.job] if job_uids.get(labels.get("pod_uid"), each.uid) == each.uid)
        own = of_pod[each.uid] if each.is_pod else namesakes
        if queue := next((labels["queue"] for labels in own if is_confirmed(labels, each.wish)), ""):
            found[each.uid] = queue
    return found
