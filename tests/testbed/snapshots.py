"""Containers and cards built by hand, as a snapshot for the audit or as the samples that a reader would export."""

from dataclasses import fields

from gpuledger.metrics import Metric
from gpuledger.schema import CONTAINER_INFO_LABELS, SERIES_LABELS
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Use
from gpuledger.sources.snapshot import Snapshot
from tests.testbed.objects import A

GIB = 1024**3
NOW = 1_800_000_000.0  # 2027-01-15 08:00 UTC
_FIGURES = {each.name for each in fields(Use)} - {"labels", "info", "source"}


def holder(pod, gpu=A, *, has_ended=False, source=SourceKind.READER, **given):
    """One replica of four of a 48 GiB card, in a job of its own. `given` has labels and figures alike."""
    assert given.keys() <= {*SERIES_LABELS, *CONTAINER_INFO_LABELS, *_FIGURES}
    place = {"node": "n", "gpu_uuid": gpu, "namespace": "ns", "pod": pod, "pod_uid": f"{pod}-uid", "container": "main"}
    kind = {"job_kind": "Job", "job_name": pod, "sharing": "time-slicing", "allocator": "device-plugin"}
    share = {} if has_ended else {"held": 0.25, "devices": 1, "memory_held": 12 * GIB}
    values = place | kind | share | {"busy_basis": "measured"} | given
    labels, info = ({name: values.get(name, "") for name in each} for each in (SERIES_LABELS, CONTAINER_INFO_LABELS))
    return Use(
        labels, [] if has_ended else [labels | info], source=source, **{name: values.get(name) for name in _FIGURES}
    )


def trespasser(pod, gpu=A, **given):
    nothing = {} if given.get("has_ended") else {"held": 0, "devices": 0, "memory_held": 0}
    return holder(pod, gpu, **{"allocator": "none", "sharing": ""} | nothing | given)


def outliver(pod, gpu=A, **given):
    """A process whose pod has ended."""
    return trespasser(pod, gpu, **{"allocator": "unknown", "processes": 1} | given)


def init_container(pod, gpu=A, **given):
    unknown = dict.fromkeys(("held", "devices", "memory_held"))
    return outliver(pod, gpu, container="init", **unknown | given)


def card(gpu=A, node="n", **figures):
    return CardUse(node, gpu, **{"info": {"mig": "false"}, "memory_total": 48 * GIB} | figures)


def snapshot(*things, **more):
    """A card that is in use and not among `things` is added, with no figure but its size."""
    uses = [each for each in things if isinstance(each, Use)]
    cards = {use.card: card(use["gpu_uuid"], use["node"]) for use in uses if use["gpu_uuid"]}
    cards |= {(each.node, each.uuid): each for each in things if isinstance(each, CardUse)}
    return Snapshot(**{"moment": NOW, "uses": uses, "cards": list(cards.values())} | more)


def samples(things, moment):
    """Each metric with its labels and value. A timestamp is as long before `moment` as it was before NOW."""
    seen = snapshot(*things)
    records = [("container", use, use.labels) for use in seen.uses]
    records += [("gpu", each, {"node": each.node, "gpu_uuid": each.uuid}) for each in seen.cards]
    for family, record, labels in records:
        for metric in Metric:
            value = getattr(record, metric.declared.field, None) if metric.family == family else None
            if value is not None:
                yield metric, labels, value + (moment - NOW if metric is Metric.LAST_USED else 0)
    yield from ((Metric.INFO, info, 1) for use in seen.uses for info in use.info)
