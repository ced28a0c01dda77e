"""Figures as cells. One that is not known reads N/A, never 0."""

from collections.abc import Collection

from gpuledger.cli.render.table import Cell
from gpuledger.schema import BusyBasis
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Figures, Use
from gpuledger.units import GIB
from gpuledger.workloads.sharing import Sharing

NA = "N/A"
UNKNOWN = Cell(NA, "dim")
IDLE_BELOW = 0.005  # less shows as 0.00
_BAR_WIDTH = 10
_MARKS = {
    "~": "~ estimated",
    "+": "+ at least: a part is not known",
    "*": "* requested; not confirmed by YuniKorn",
}


def rounded(value: float | None, digits: int = 4) -> float | None:
    return None if value is None else round(value, digits) + 0.0


def whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def count(value: float | None) -> Cell:
    return UNKNOWN if value is None else Cell(f"{value:.0f}")


def cards(value: float | None, mark: str = "") -> Cell:
    return UNKNOWN if value is None else Cell(f"{mark}{value:.2f}")


def percent(ratio: float | None, mark: str = "") -> Cell:
    return UNKNOWN if ratio is None else Cell(f"{mark}{ratio * 100:.1f}%")


def gib(size: float | None) -> Cell:
    return UNKNOWN if size is None else Cell(f"{size / GIB:.1f}GiB")


def gib_of(used: float | None, total: float | None) -> Cell:
    if used is None or total is None:
        return gib(used)
    return Cell(f"{used / GIB:.1f}/{total / GIB:.0f}GiB")


def text(value: str) -> Cell:
    return Cell(value) if value else Cell("-", "dim")


def queue(name: str, is_only_requested: bool) -> Cell:
    return text(name + ("*" if is_only_requested else ""))


def is_idle(held: float | None, busy: float | None) -> bool:
    return bool(held) and busy == 0


def held(figures: Figures) -> Cell:
    is_partial = figures.lacks_nodes or figures.lacks_holdings
    return Cell(f"{figures.held:.2f}+") if figures.held is not None and is_partial else cards(figures.held)


def busy(figures: Figures) -> Cell:
    if figures.busy is None:
        return UNKNOWN
    shown = f"{'~' * figures.is_estimated}{figures.busy:.2f}{'+' * figures.is_partial}"
    is_unused = is_idle(figures.held, figures.busy) and not figures.is_partial and not figures.video
    return Cell(shown, "bold red" if is_unused else "")


def memory(figures: Figures, of: float | None = None) -> Cell:
    shown = gib_of(figures.memory, of)
    return (
        Cell(f"{shown.text}+")
        if figures.memory is not None and (figures.lacks_nodes or figures.lacks_memory)
        else shown
    )


def estimate_mark(record: Use | CardUse) -> str:
    """Of the exporter's busy figure. One that our reader estimates has a note beside it."""
    return "~" * (record.source is SourceKind.DCGM)


def card_busy(card: CardUse | None) -> Cell:
    return percent(card.busy, estimate_mark(card)) if card else UNKNOWN


def bar(part: float | None, of: float | None) -> Cell:
    if part is None or not of:
        return Cell("")
    filled = round(min(part / of, 1) * _BAR_WIDTH)
    return Cell("█" * filled + "░" * (_BAR_WIDTH - filled), "green" if filled > 2 else "yellow" if filled else "red")


def legend(figures: list[Figures], any_queue_only_requested: bool = False, also: Collection[str] = ()) -> list[str]:
    known = [each for each in figures if (each.held, each.busy, each.memory) != (None, None, None)]
    used = {
        "~": any(each.is_estimated and each.busy is not None for each in known),
        "+": any("+" in held(each).text + busy(each).text + memory(each).text for each in known),
        "*": any_queue_only_requested,
    }
    shown = [meaning for mark, meaning in _MARKS.items() if used[mark] or mark in also]
    return ["   ".join(shown)] if shown else []


def remark(use: Use) -> Cell:
    """The one thing most worth saying of a container on a card."""
    if use.is_placeholder:
        return Cell("reserved", "dim")
    if use["allocator"] == "none":
        return Cell("NOT HELD", "bold magenta")
    if use.has_outlived_pod:
        return Cell("POD ENDED", "bold magenta")
    if use.busy is None and use.source is not SourceKind.READER and not use["allocator"]:
        return Cell("no sidecar" if use.source is SourceKind.SIDECAR else "not named", "yellow")
    if use.busy is None and use["sharing"] == Sharing.SHARED and use.source is SourceKind.DCGM:
        return Cell("shared, not split", "yellow")
    if use.busy is None:
        is_mig = use["mig_profile"] and use["busy_basis"] == BusyBasis.UNSUPPORTED
        return Cell("n/a (MIG)" if is_mig else use["busy_basis"], "yellow")
    if use.video:
        return Cell(f"video {use.video:.0%}")
    if (
        use.is_holder
        and use.busy == 0
        and (use.idle_for or use.pending_for is not None or use.source is SourceKind.DCGM)
    ):
        return Cell("IDLE", "bold red")
    if 0 < use.busy < IDLE_BELOW:
        return Cell("little use", "dim")
    if use["busy_basis"] in (BusyBasis.ESTIMATED, BusyBasis.INSTANCE):
        return Cell(use["busy_basis"], "dim")
    return Cell("declared" if use["held_basis"] == "declared" else "", "dim")


def is_profiled(use: Use) -> bool:
    return use.tensor is not None or use.sm is not None


def profiling_data(use: Use) -> dict[str, object]:
    return {"tensorActive": rounded(use.tensor), "smActive": rounded(use.sm)}


def source_data(used: Collection[SourceKind]) -> dict[str, object]:
    return {"source": ",".join(kind for kind in SourceKind if kind in used) or None}


def use_data(use: Use) -> dict[str, object]:
    return {
        "namespace": use["namespace"],
        "pod": use["pod"],
        "container": use["container"],
        "job": use["job_name"],
        "node": use["node"],
        "gpuUUID": use["gpu_uuid"],
        "migProfile": use["mig_profile"],
        "sharing": use["sharing"],
        "allocator": use["allocator"],
        "heldGPUs": rounded(use.held),
        "busyGPUs": rounded(use.busy),
        "usedGPUMemory": whole(use.memory),
        "processes": whole(use.processes),
        "heldBasis": use["held_basis"],
        "busyBasis": use["busy_basis"],
        "encoderUtilization": rounded(use.encoder),
        "decoderUtilization": rounded(use.decoder),
        "source": use.source.value,
        **(profiling_data(use) if is_profiled(use) else {}),
    }


USE_COLUMNS = tuple(use_data(Use({})))


def figures_data(figures: Figures) -> dict[str, object]:
    return {
        "heldGPUs": rounded(figures.held),
        "busyGPUs": rounded(figures.busy),
        "usedGPUMemory": whole(figures.memory),
        "estimated": figures.is_estimated,
        "partial": figures.is_partial,
    }
