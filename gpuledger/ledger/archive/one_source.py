"""An archive's entries as `--source` wants them. Pure."""

from collections.abc import Iterable

from gpuledger.ledger.archive.merge import NODE_HOUR
from gpuledger.ledger.entries import TEXTS, Entry, EntryKind
from gpuledger.sources.choice import SourceChoice, SourceKind
from gpuledger.units import HOUR


def _of(kinds: Iterable[SourceKind]) -> str:
    return f"""source IN ({", ".join(f"'{kind}'" for kind in kinds)})"""


def _entries(rest: str, **given: str) -> str:
    """With the columns of an Entry. One that is not given is empty, or not known."""
    blank = {name: f"'{Entry._field_defaults[name]}'" if name in TEXTS else "NULL::DOUBLE" for name in Entry._fields}
    columns = ", ".join(f'{value} AS "{name}"' for name, value in (blank | given).items())
    return f"SELECT {columns} {rest}"


def only_of(entries: str, choice: SourceChoice) -> str:
    """A card's time that another source has is `missing`, so that no total passes for the whole."""
    common = {name: name for name in ("hour", "cluster", "node")}
    common |= {"start_time": "min(start_time)", "end_time": "max(end_time)"}
    missing = _entries(
        f"""FROM ({entries}) AS others WHERE NOT others.{_of(choice.kinds)} AND others.held_seconds > 0
        GROUP BY {NODE_HOUR}, gpu_uuid, model, namespace""",
        **common,
        **{name: name for name in ("gpu_uuid", "model", "namespace")},
        kind=f"'{EntryKind.MISSING}'",
        source=f"'{choice.kinds[0]}'",
        unknown_seconds="sum(others.held_seconds)",
    )
    # Beside dcgm-exporter, a node with sidecars had no need of such an entry.
    unwatched = _entries(
        f"""FROM (FROM ({entries}) WHERE {_of(choice.kinds)}) AS own GROUP BY {NODE_HOUR}
        HAVING bool_and(own.source = '{SourceKind.SIDECAR}' AND own.kind != '{EntryKind.UNWATCHED}')""",
        **common,
        kind=f"'{EntryKind.UNWATCHED}'",
        source=f"'{SourceKind.SIDECAR}'",
    )
    return f"FROM ({entries}) WHERE {_of(choice.kinds)} UNION ALL {missing} UNION ALL {unwatched}"


def hours_of_others(entries: str, choice: SourceChoice) -> str:
    """A query for each source that is left out, and its GPU-hours."""
    return f"""
        SELECT source, coalesce(sum(held_seconds), 0) / {HOUR} FROM ({entries})
        WHERE NOT {_of(choice.kinds)} GROUP BY source ORDER BY source"""
