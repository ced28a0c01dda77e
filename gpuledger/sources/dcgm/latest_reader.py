"""Asking a store for dcgm-exporter's last minutes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gpuledger.sources.dcgm.fields import SIGNS_OF_A_DEVICE, Field
from gpuledger.sources.dcgm.labels import UUID_LABELS, Exporters, exporter_of
from gpuledger.sources.dcgm.latest import ExporterCard, FieldSeries, latest_cards
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.promql import matchers, one_of

FIELDS = tuple(each for each in Field if each is not Field.ENERGY)
_LOOKBACK = 300  # as Prometheus's own
_TURNS = 1800  # seconds in which to see sharers being named in turns
_MOST_NAMED = 40  # a query goes in a URL


class ExporterState(NamedTuple):
    cards: list[ExporterCard]
    exporters: Exporters


def any_of(fields: Iterable[Field], wrapping: str = "{}") -> str:
    """Under every spelling. `wrapping` is put around each name."""
    return " or ".join(wrapping.format(spelling.name) for each in fields for spelling in each.spellings)


def listed_cards(store: Prometheus, fields: Iterable[Field] = SIGNS_OF_A_DEVICE) -> Mapping[str, set[str]]:
    """The UUIDs that have any of these fields now, by `instance`. One that the scrape dropped is empty."""
    (found,) = store.present(f"count by (instance,{','.join(UUID_LABELS)}) ({any_of(fields)})")
    cards = defaultdict(set)
    for labels, _ in found:
        cards[labels.get("instance", "")].add(next(filter(None, map(labels.get, UUID_LABELS)), ""))
    return cards


def _among(label: str, values: Collection[str] | None) -> str:
    return matchers({}, one_of(label, sorted(values))) if values and len(values) <= _MOST_NAMED else ""


def read_exporters(
    store: Prometheus, cluster_label: str, instances: Collection[str] | None = None, fields: Iterable[Field] = FIELDS
) -> ExporterState:
    """Of all of them, or of at least these `instances`."""
    among = _among("instance", instances)
    spelled = {spelling.name: (each, spelling) for each in fields for spelling in each.spellings}
    # Raw samples do not show that a target was marked stale, and this does. It also saves asking for unused names.
    counts = (f'label_replace(count by (job,instance) ({name}),"name","{name}","","")' for name in spelled)
    (live,) = store.present(" or ".join(counts))
    live = [each for each in live if not among or each.labels.get("instance", "") in (instances or ())]
    targets = {(labels.get("job", ""), labels.get("instance", "")) for labels, _ in live}
    if not (names := sorted({labels.get("name", "") for labels, _ in live} & spelled.keys())):
        return ExporterState([], Exporters(cluster_label))
    (up,) = store.present("up" + _among("job", {job for job, _ in targets}))
    failing = {exporter_of(labels, cluster_label) for labels, value in up if not value}
    failing -= {exporter_of(labels, cluster_label) for labels, value in up if value}
    # Memory is the one field that both cards and MIG instances have.
    long = [name for name in names if spelled[name][0] is Field.MEMORY_USED]
    long = long or [name for name in names if spelled[name][0] in SIGNS_OF_A_DEVICE]
    answers = store.recent(*(f"{name}{among}[{_TURNS if name in long else _LOOKBACK}s]" for name in names))
    found = [
        FieldSeries(*spelled[name], series)
        for name, answer in zip(names, answers, strict=True)
        for series in answer
        if (series.labels.get("job", ""), series.labels.get("instance", "")) in targets
        and exporter_of(series.labels, cluster_label) not in failing
    ]
    newest = max((each.series.points[-1][0] for each in found), default=0)
    exporters = Exporters(cluster_label, (labels for labels, _ in up))
    return ExporterState(latest_cards(found, exporters, cluster_label, newest - _LOOKBACK), exporters)
