"""SQL that makes one account of two, where they have other sources than node readers. Pure.

Sources see different cards at different times, and may give a node different names. So this goes by card: the account
that knows more of a card's hour is kept, and the other gives the time that it lacks.
"""

from collections.abc import Iterable, Mapping

from gpuledger.ledger.archive.contents import SLACK
from gpuledger.ledger.archive.merge import NEARLY_ALL, NODE_HOUR, chosen, parts_within
from gpuledger.ledger.entries import OF_DCGM, OF_READER, OF_SIDECAR, EntryKind
from gpuledger.sources.choice import SourceKind
from gpuledger.units import HOUR

_UNIT = "cluster, hour, unit"
_OBSERVED = f"kind NOT IN ('{EntryKind.UNOBSERVED}', '{EntryKind.MISSING}')"
# Its source was looking at the card then. dcgm-exporter can see a card work, and name no holder.
_IS_SEEN = f"({_OBSERVED} OR busy_seconds IS NOT NULL)"
_IS_UNWATCHED = f"kind = '{EntryKind.UNWATCHED}'"
_HAS_NO_UUID = "contains(gpu_uuid, '/')"

# The first of these in which two accounts differ decides. Our own sources' cards go together, node by node.
_OF_A_NODE = {
    "attributed": f"if({OF_READER} AND {_OBSERVED} AND kind != '{EntryKind.UNSCRAPED}', held_seconds, 0)",
    "observed": f"if({OF_READER} AND {_OBSERVED}, held_seconds, 0)",
    "with_sidecar": f"if({OF_SIDECAR} AND {_OBSERVED} AND gpu_uuid != '', end_time - start_time, 0)",
}
_OF_A_CARD = {
    "observed": f"if({_OBSERVED}, held_seconds, 0)",
    "seen": f"if({_IS_SEEN}, held_seconds, 0)",
    "present": "held_seconds",
    "missing": f"if(kind = '{EntryKind.MISSING}', unknown_seconds, 0)",
    "profiled": "if(coalesce(tensor_active, sm_active) IS NULL, 0, held_seconds)",
}
# An aggregate. Where both accounts have a node's sidecars and only one has it unwatched, the other saw more of it.
_NEW_IS_WATCHED = f"""CASE
    WHEN count(DISTINCT is_new) FILTER ({OF_SIDECAR}) = 2 AND count(DISTINCT is_new) FILTER ({_IS_UNWATCHED}) = 1
    THEN NOT bool_or(is_new) FILTER ({_IS_UNWATCHED}) END"""
_RANK = f"CASE WHEN NOT {_IS_SEEN} THEN 3 WHEN {OF_READER} THEN 0 WHEN {OF_SIDECAR} THEN 1 ELSE 2 END"


def _new_knows_more(measures: Mapping[str, str]) -> str:
    """An aggregate, which is NULL where the two know as much."""
    leads = (f"sum(if(is_new, 1, -1) * {measure})" for measure in measures.values())
    return f"CASE {' '.join(f'WHEN abs({lead}) > {SLACK} THEN {lead} > 0' for lead in leads)} END"


def _new_is_as_good(prorated: str) -> str:
    """An aggregate. A prorated account gives way to an exact one of as much time, from as good a source."""
    held, rank = "coalesce(sum(held_seconds) FILTER ({}), 0)", f"min({_RANK}) FILTER ({{}})"
    return f"""CASE WHEN ({prorated}) AND {rank.format("is_new")} <= {rank.format("NOT is_new")}
        AND {held.format("is_new")} > {NEARLY_ALL} * {held.format("NOT is_new")} - {SLACK} THEN true END"""


def _add_outside(entries: str, taken: str) -> str:
    """Statements that add to `blend` the parts of these rows of `pool` that lie outside the times of those."""
    edges = f"SELECT {_UNIT}, unnest([hour, hour + {HOUR}]) AS edge FROM card_verdicts"
    beside_each = f"(SELECT *, end_time - start_time AS seconds_before FROM ({entries}) JOIN vacant USING ({_UNIT}))"
    return f"""
        CREATE OR REPLACE TABLE vacant AS
            SELECT {_UNIT}, start_time AS until, max(end_time) OVER (
                PARTITION BY {_UNIT} ORDER BY start_time, end_time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS since
            FROM (SELECT {_UNIT}, start_time, end_time FROM {taken} UNION ALL SELECT *, edge FROM ({edges}))
            QUALIFY until > since + {SLACK};
        INSERT INTO blend
            SELECT * EXCLUDE (since, until, seconds_before) REPLACE (end_time - start_time < seconds_before AS is_cut)
            FROM ({parts_within(beside_each, "since", "until", "since")})
            WHERE end_time - start_time >= least(seconds_before, {SLACK})"""


def _pool(old: str, new: str) -> str:
    """Both accounts. A `unit` is a card, or a node's cards where only one of the accounts has their UUIDs."""
    return f"""
        CREATE OR REPLACE VIEW accounts AS
            SELECT *, false AS is_new FROM {old} SEMI JOIN {new} USING (cluster, hour)
            UNION ALL SELECT *, true FROM {new};
        CREATE OR REPLACE TABLE by_name AS
            SELECT {NODE_HOUR}, true AS goes_by_name FROM accounts WHERE gpu_uuid != '' GROUP BY ALL
            HAVING count(DISTINCT is_new) > 1 AND count(DISTINCT {_HAS_NO_UUID}) > 1;
        CREATE OR REPLACE VIEW pool AS
            SELECT accounts.*, CASE WHEN gpu_uuid = '' THEN NULL WHEN goes_by_name THEN node ELSE gpu_uuid END AS unit,
                false AS is_cut
            FROM accounts LEFT JOIN by_name USING ({NODE_HOUR})"""


def _verdicts(prorated: str) -> str:
    """`first` to `last` is the time in which the account saw the card."""
    return f"""
        CREATE OR REPLACE TABLE node_verdicts AS
            SELECT {NODE_HOUR}, coalesce(
                {_new_is_as_good(prorated)}, {_new_knows_more(_OF_A_NODE)}, nullif(bool_and(is_new), false)
            ) AS takes_new, {_NEW_IS_WATCHED} AS new_is_watched
            FROM pool GROUP BY {NODE_HOUR};
        CREATE OR REPLACE TABLE card_verdicts AS
            SELECT {_UNIT}, coalesce(
                bool_and(takes_new) FILTER (NOT {OF_DCGM} AND {_IS_SEEN}),
                {_new_is_as_good(prorated)}, {_new_knows_more(_OF_A_CARD)}, false
            ) AS takes_new
            FROM pool JOIN node_verdicts USING ({NODE_HOUR}) WHERE unit IS NOT NULL GROUP BY {_UNIT};
        CREATE OR REPLACE TABLE sights AS
            SELECT {_UNIT}, is_new, min(start_time) AS first, max(end_time) AS last
            FROM pool WHERE {_IS_SEEN} GROUP BY ALL"""


def _rows(*, is_kept: bool, is_in_sight: bool) -> str:
    """Of the account that is kept or of the other; and of the time in which it saw the card, or of an outage."""
    in_sight = f"coalesce(start_time > first - {SLACK} AND end_time < last + {SLACK}, false)"
    return f"""
        SELECT pool.* FROM pool JOIN card_verdicts USING ({_UNIT}) LEFT JOIN sights USING ({_UNIT}, is_new)
        WHERE (is_new = takes_new) = {is_kept} AND {in_sight} = {is_in_sight}"""


# One entry can be of two outages, and then its times include those between them. So it is cut only where it must be.
_SEEN_ON_FILLED_CARDS = f"""
    blend SEMI JOIN (FROM blend JOIN card_verdicts USING ({_UNIT}) WHERE is_new != takes_new) USING ({_UNIT})
    WHERE {_IS_SEEN}"""
# What sidecars could not see of a node is void where the other account has a source that sees all of it.
_CARDLESS = f"""
    WITH places AS (SELECT DISTINCT {_UNIT}, node FROM pool), watched AS (
        SELECT cluster, places.node, hour, NOT is_new AS is_new, min(start_time) AS first, max(end_time) AS last
        FROM pool JOIN places USING ({_UNIT}) WHERE NOT {OF_SIDECAR} AND {_IS_SEEN} GROUP BY ALL
    )
    SELECT pool.* FROM pool JOIN node_verdicts USING ({NODE_HOUR}) LEFT JOIN watched USING ({NODE_HOUR}, is_new)
    WHERE unit IS NULL AND is_new = coalesce(if({OF_SIDECAR}, new_is_watched, NULL), takes_new, false)
        AND NOT coalesce({OF_SIDECAR} AND start_time > first - {SLACK} AND end_time < last + {SLACK}, false)"""


def merging(old: str, new: str, sources: Iterable[str], prorated: str = "false") -> str:
    """Statements with the results of `merge.chosen`, for two accounts that have these sources between them."""
    if all(source == SourceKind.READER for source in sources):
        return chosen(old, new, prorated)
    return f"""
        {_pool(old, new)}; {_verdicts(prorated)};
        CREATE OR REPLACE TABLE blend AS {_rows(is_kept=True, is_in_sight=True)};
        {_add_outside(_rows(is_kept=False, is_in_sight=True), f"blend WHERE {_IS_SEEN}")};
        {_add_outside(_rows(is_kept=True, is_in_sight=False), _SEEN_ON_FILLED_CARDS)};
        {_add_outside(_rows(is_kept=False, is_in_sight=False), "blend")};
        INSERT INTO blend {_CARDLESS};
        CREATE OR REPLACE TABLE taken AS
            SELECT {NODE_HOUR}, before IS NOT NULL AS was_known, coalesce(keeps_old, false) AS keeps_old
            FROM (SELECT {NODE_HOUR}, count(*) AS before FROM pool WHERE NOT is_new GROUP BY ALL) FULL JOIN (
                SELECT {NODE_HOUR}, count(*) AS after, bool_or(is_new OR is_cut) AS differs,
                    bool_or(NOT is_new) AS keeps_old
                FROM blend GROUP BY ALL
            ) USING ({NODE_HOUR})
            WHERE differs OR before IS DISTINCT FROM after;
        CREATE OR REPLACE VIEW gained AS
            SELECT * EXCLUDE (is_new, unit, is_cut) FROM blend SEMI JOIN taken USING ({NODE_HOUR})"""
