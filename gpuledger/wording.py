"""Names in messages. Pure."""

import difflib
from collections.abc import Iterable, Sequence

from gpuledger.errors import GpuledgerError


def first_of(texts: Sequence[str], most: int = 3) -> str:
    """In their order."""
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def some(names: Sequence[str], most: int = 5) -> str:
    return first_of(sorted(names), most)


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'s' * (count != 1)}"


def not_found(what: str, wanted: str, known: Iterable[str], where: str = "") -> GpuledgerError:
    names = sorted(set(known))
    near = difflib.get_close_matches(wanted, names, 3) or [name for name in names if wanted in name][:3]
    return GpuledgerError(f"no {what} {wanted!r}{where}" + (f"; did you mean {', '.join(near)}?" if near else ""))
