"""dcgm-exporter's tensor and SM activity, for the containers that have a device to themselves. Pure."""

from collections.abc import Iterable, Sequence

from gpuledger.sources.choice import SourceKind
from gpuledger.sources.dcgm.fields import Field
from gpuledger.sources.dcgm.labels import Exporters, address_of, index_of
from gpuledger.sources.dcgm.latest import DeviceReading, ExporterCard
from gpuledger.sources.figures import CardUse, Use
from gpuledger.workloads.sharing import Sharing

PROFILING_FIELDS = (Field.TENSOR, Field.SM)


def has_its_devices(use: Use) -> bool:
    """A sharer's card has the figures of all who share it."""
    return use.is_holder and use["sharing"] == Sharing.EXCLUSIVE and bool(use["gpu_uuid"]) and not use.is_placeholder


def _is_same(exported: ExporterCard, card: CardUse, exporters: Exporters) -> bool:
    if exported.has_uuid or exported.uuid == card.uuid:
        return exported.uuid == card.uuid
    nodes = exporters.stated_node(exported.labels), address_of(exported.labels)
    # A sidecar numbers only the cards that it sees.
    return (
        card.source is SourceKind.READER and card.node in nodes and index_of(exported.labels) == card.info.get("index")
    )


def _readings(use: Use, card: ExporterCard) -> list[DeviceReading]:
    """Of all that it holds of the card, or none."""
    own = use["namespace"], use["pod"], use["container"]
    # The exporter may round a profile's memory in another way than the driver does.
    slices = use["mig_profile"].rpartition(".")[0]
    fitting = [each for device, each in card.parts.items() if device.profile.rpartition(".")[0] == slices]
    named = [each for each in fitting if {holder[:3] for holder in each.holders} == {own}]
    found = named or [each for each in fitting if not each.holders]
    return found if len(found) == (use.devices or 1) else []


def _mean(readings: Sequence[DeviceReading], field: Field) -> float | None:
    values = [each.values[field] for each in readings if field in each.values]
    return sum(values) / len(values) if values and len(values) == len(readings) else None


def add_profiling(
    uses: Iterable[Use], cards: Iterable[CardUse], exported: Sequence[ExporterCard], exporters: Exporters
) -> None:
    by_name = {(card.node, card.uuid): card for card in cards}
    for use in filter(has_its_devices, uses):
        card = by_name.get(use.card) or CardUse(*use.card)
        if same := next((each for each in exported if _is_same(each, card, exporters)), None):
            use.tensor, use.sm = (_mean(_readings(use, same), each) for each in PROFILING_FIELDS)
