"""Work that a partner does on a holder's card, which advice must count as the holder's own. Pure.

An entry has no claim. So the DRA holders of one namespace that share a device are taken to have the same one.
"""

from gpuledger.ledger.entries import Entries
from gpuledger.report.evidence import JOB, uses
from gpuledger.schema import Allocator
from gpuledger.workloads.sharing import MPS_DAEMON_PODS, Sharing

_CARD_HOUR = "cluster, hour, gpu_uuid"
_HOLDER = f"{_CARD_HOUR}, mig_profile, namespace, pod, container"
_IN_A_CLAIM = f"allocator = '{Allocator.DRA}' AND sharing != '{Sharing.EXCLUSIVE}'"
_HOLDS_NOTHING = "coalesce(held_seconds, 0) = 0"


def keep_partners_work(entries: Entries) -> None:
    """Holders of one job need none of this, since a job's work is added up anyway."""
    holders = f"(FROM {uses()} WHERE held_seconds > 0 AND gpu_uuid != '')"

    def partners(condition: str, *tie: str) -> str:
        keys = ", ".join((_CARD_HOUR, *tie))
        return f"""
            SELECT {_HOLDER}, together - if({condition}, work, 0) AS seconds FROM {holders}
            JOIN (SELECT {keys}, sum(work) AS together FROM {uses()} WHERE {condition} AND work > 0 GROUP BY ALL)
            USING ({keys})"""

    entries.query(
        f"""
        CREATE OR REPLACE TEMP TABLE partners_work AS
        SELECT {_HOLDER}, max(seconds) AS by_partners FROM (
            {partners(_IN_A_CLAIM, "mig_profile", "namespace")} WHERE {_IN_A_CLAIM}
            UNION ALL {partners(_HOLDS_NOTHING, "mig_profile", JOB.removeprefix("cluster, "))}
            UNION ALL {partners(f"{_HOLDS_NOTHING} AND regexp_full_match(pod, '{MPS_DAEMON_PODS}')")}
        ) GROUP BY ALL HAVING by_partners > 1e-6
        """,
        {"namespace": ""},
    )


def uses_with_partners(source: str) -> str:
    """As `uses`, after `keep_partners_work`."""
    return f"""(
        SELECT * EXCLUDE (by_partners)
            REPLACE (work + coalesce(by_partners, 0) AS work, other_work + coalesce(by_partners, 0) AS other_work)
        FROM {uses(source)} LEFT JOIN partners_work USING ({_HOLDER})
    )"""
