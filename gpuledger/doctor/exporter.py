"""What dcgm-exporter's series give by themselves, and how they compare with the node readers'."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator

from gpuledger.doctor.checks import Check, Outcome
from gpuledger.doctor.comparison.cards import judge_cards
from gpuledger.doctor.comparison.chance import deviations_for
from gpuledger.doctor.comparison.exporter_side import COMPARED
from gpuledger.doctor.comparison.hour import SECONDS
from gpuledger.doctor.comparison.reader_side import READ
from gpuledger.doctor.comparison.summary import CardName, OfACard, summarise
from gpuledger.metrics import Metric
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.fields import BUSY_FIELDS, SIGNS_OF_A_DEVICE, Field
from gpuledger.sources.dcgm.labels import UUID_LABELS, Exporters, device_of
from gpuledger.sources.dcgm.latest_reader import any_of
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.promql import Series, one_of

_LAST_HOUR = f"last_over_time({{}}[{SECONDS}s])"
_CARDS_AT_ONCE = 64  # their UUIDs go in an address
_NAME = "dcgm"


def _stored_names(store: Prometheus) -> dict[str, set[str]]:
    """Those of the last hour, each with the labels under which it has UUIDs."""
    names = (each.name for field in COMPARED for each in field.spellings)
    counts = (
        f'label_replace(count by ({",".join(UUID_LABELS)}) ({_LAST_HOUR.format(name)}),"field","{name}","","")'
        for name in names
    )
    found: dict[str, set[str]] = defaultdict(set)
    for labels, _ in store.instant(" or ".join(counts)):
        found[labels["field"]].update(each for each in UUID_LABELS if each in labels)
    return found


def compare_with_exporter(ours: Prometheus, theirs: Prometheus, nodes: Collection[str]) -> Iterator[Check]:
    """Nothing, unless both are stored. With no `nodes`, on every node."""
    end = time.time()
    ours, theirs = ours.at(end), theirs.at(end)
    if not (names := _stored_names(theirs)):
        return
    listed = (labels for labels, _ in ours.instant(_LAST_HOUR.format(Metric.CARD_INFO.series)))
    # A card that was in MIG mode for a part of the hour is listed twice, and counts as such.
    ordered = sorted(listed, key=lambda each: (each.get("node", ""), each.get("mig", "")))
    cards = {each.get("gpu_uuid", ""): each for each in ordered if not nodes or each.get("node") in nodes}
    asked = [(ours, each.series, "gpu_uuid") for each in READ]
    asked += [(theirs, name, label) for name, labels in names.items() for label in labels]
    uuids, verdicts, deviations = list(cards), dict[CardName, OfACard](), deviations_for(len(cards))
    for first in range(0, len(uuids), _CARDS_AT_ONCE):
        batch = {uuid: cards[uuid] for uuid in uuids[first : first + _CARDS_AT_ONCE]}
        stored: dict[str, list[Series]] = defaultdict(list)
        for store, name, label in asked:
            stored[name] += store.raw(f"{name}{{{one_of(label, batch)}}}[{SECONDS}s]")
        verdicts |= judge_cards(batch, stored, end - SECONDS, deviations)
    yield from summarise(verdicts)


def check_exporter(store: Prometheus, cluster_label: str) -> Iterator[Check]:
    """Nothing, if the store has no series of it from the last hour."""
    listed = [labels for labels, _ in store.instant(any_of(SIGNS_OF_A_DEVICE, _LAST_HOUR))]
    if not (cards := {device.card for device in map(device_of, listed) if device}):
        return
    works = "`gpuledger top`, `audit`, `report --since 7d`, `archive` and the dashboard work from it"
    detail = f"{store.name} has dcgm-exporter's series of {len(cards)} card(s). {works}. {SourceKind.DCGM.cannot_know}"
    yield Check(_NAME, Outcome.OK, detail)
    targets = store.instant(
        f"{_LAST_HOUR.format('up')} and on (job, instance) ({any_of(SIGNS_OF_A_DEVICE, _LAST_HOUR)})"
    )
    if not any(map(Exporters(cluster_label, (labels for labels, _ in targets)).holder_of, listed)):
        detail = "it has named no pod in the last hour, so either no card was held, or use cannot be split by job"
        cure = "run it with DCGM_EXPORTER_KUBERNETES=true, and keep the pod and namespace labels in its scrape"
        yield Check(_NAME, Outcome.WARNING, detail, cure)
    names = _stored_names(store)
    for what, fields in (("busy time", BUSY_FIELDS), ("memory", (Field.MEMORY_USED,))):
        if names.keys().isdisjoint(each.name for field in fields for each in field.spellings):
            cure = (
                f"add {fields[0].spellings[0].name}, or from exporter 4.9 {fields[0].spellings[1].name}, to its fields"
            )
            yield Check(_NAME, Outcome.WARNING, f"it does not give {what}", cure)
    if not store.instant(f"count({_LAST_HOUR.format('kube_pod_owner')})"):
        detail = "the store has no kube_pod_owner, so in reports of the past each pod is a job of its own"
        yield Check(_NAME, Outcome.WARNING, detail, "have the same Prometheus scrape kube-state-metrics")
