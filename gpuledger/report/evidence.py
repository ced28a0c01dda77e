"""What entries prove about a job's use of its cards, as SQL that all advice shares. Pure."""

from collections.abc import Iterable
from typing import NamedTuple

from gpuledger.ledger.entries import Entries, EntryBasis, EntryKind
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.period import LATE_DATA
from gpuledger.workloads.frameworks import PLACEHOLDER
from gpuledger.workloads.sharing import Sharing

JOB = "cluster, namespace, job_kind, job_name"
IN_NAMESPACE = "$namespace IN ('', namespace)"
# A sharer that dcgm-exporter cannot tell apart, or a pod with no sidecar. It may have worked all the time.
IS_FIGURELESS = f"(kind = '{EntryKind.CONTAINER}' AND held_seconds IS NULL AND source != '{SourceKind.READER}')"
# An aggregate: the sources of some entries, as one bit each.
SOURCE_BITS = "bit_or(CASE source {} END)".format(
    " ".join(f"WHEN '{kind}' THEN {1 << number}" for number, kind in enumerate(SourceKind))
)
_CAVEATS = {
    SourceKind.SIDECAR: "Only its pods with a sidecar were seen.",
    SourceKind.DCGM: "This is an estimate from dcgm-exporter's snapshots, which can miss short work.",
}
# Held, idle and unknown seconds are three counters, so their difference is not exactly 0 where there was no work.
_ROUNDING = 0.001


class Answerable(NamedTuple):
    kind: str  # user, team or namespace
    name: str

    @classmethod
    def of(cls, user: str | None, team: str | None, namespace: str) -> "Answerable":
        return cls("user", user) if user else cls("team", team) if team else cls("namespace", namespace)

    def __str__(self) -> str:
        return self.name if self.kind == "user" else f"{self.kind} {self.name}"


def sources_in(bits: int | None) -> tuple[SourceKind, ...]:
    return tuple(kind for number, kind in enumerate(SourceKind) if (bits or 0) >> number & 1)


def caveats(sources: Iterable[SourceKind]) -> list[str]:
    """Of advice that rests on them."""
    return [_CAVEATS[kind] for kind in sources if kind in _CAVEATS]


def uses(source: str = "entries") -> str:
    """The entries of the containers of `$namespace`, with these columns more:

    known: held seconds whose use is known. measured: the same, but none from a gap in the scrapes.
    other_work: seconds on the video engines, beyond the busy ones. Only idle time shows them.
    work: seconds on any engine. is_whole: it held a whole card.
    """
    return f"""(
        SELECT * EXCLUDE (not_idle) REPLACE (coalesce(nullif(job_name, ''), pod) AS job_name),
            if(basis = '{EntryBasis.SPREAD}', 0, known) AS measured,
            if(not_idle > {_ROUNDING} * held_seconds, not_idle, 0) AS other_work,
            coalesce(busy_seconds, 0) + other_work AS work,
            held_seconds > 0 AND sharing = '{Sharing.EXCLUSIVE}' AND mig_profile = '' AS is_whole
        FROM (
            SELECT *,
                if(busy_seconds + idle_seconds IS NULL, 0, greatest(held_seconds - coalesce(unknown_seconds, 0), 0))
                    AS known,
                known - idle_seconds - busy_seconds AS not_idle
            FROM {source}
            WHERE kind = '{EntryKind.CONTAINER}' AND role != '{PLACEHOLDER}' AND {IN_NAMESPACE}
        )
    )"""


def latest(label: str) -> str:
    """An aggregate: the last value that the label had."""
    return f"arg_max(nullif(\"{label}\", ''), hour)"


class Horizon(NamedTuple):
    """Of the data, which may be less than the period."""

    start: float
    end: float
    has_several_clusters: bool

    @classmethod
    def of(cls, entries: Entries) -> "Horizon":
        ((start, end, several),) = entries.query(
            "SELECT min(start_time), max(end_time), min(cluster) != max(cluster) FROM entries"
            f" WHERE kind != '{EntryKind.MISSING}'"
        )
        return cls(start or 0.0, end or 0.0, bool(several))

    @property
    def running_after(self) -> float:
        """A job that held a card after this time had not ended. Nodes are not all scraped at once."""
        return self.end - LATE_DATA


def job_title(cluster: str, key: tuple[str, ...]) -> str:
    return "/".join(filter(None, (cluster, *key)))
