"""What is asked of a store to find the rules' past faults."""

from collections.abc import Collection

from gpuledger.audit.declaration import Looks, NoHistory
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.rules import RULES
from gpuledger.audit.support import Reach
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.episodes import EpisodeSearch


def with_a_past_in(source: SourceKind, rules: Collection[str]) -> list[str]:
    return [name for name in rules if RULES[name].support(source).reach in (Reach.FULLY, Reach.PARTLY)]


def episode_searches(rules: Collection[str], limits: Thresholds) -> list[EpisodeSearch]:
    return [
        EpisodeSearch(
            rule.name,
            rule.sieve.query(limits),
            " or ".join(f"({query(limits)})" for query in rule.history),
            rule.sieve.figures,
            rule.scope,
        )
        for rule in (RULES[name] for name in rules)
        if rule.sieve and not isinstance(rule.history, NoHistory)
    ]


def ending_queries(
    rules: Collection[str], limits: Thresholds, step: int, restarts_since: float | None
) -> dict[str, str]:
    looks = Looks(step, restarts_since)
    return {name: endings(limits, looks) for name in rules if (endings := RULES[name].endings)}
