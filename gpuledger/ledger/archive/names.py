"""Knowing a cluster under another name, by its cards. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from itertools import combinations

from duckdb import DuckDBPyConnection

from gpuledger.errors import GpuledgerError
from gpuledger.ledger.archive.contents import CARD, Card, Contents
from gpuledger.ledger.archive.layout import date_of
from gpuledger.wording import some

Cards = Mapping[str, set[Card]]  # by cluster


def spelled(cluster: str) -> str:
    return f"cluster {cluster!r}" if cluster else "the cluster with no name"


def no_such_cluster(wanted: str, known: Iterable[str]) -> GpuledgerError:
    names = [repr(name) if name else "one with no name" for name in set(known)]
    return GpuledgerError(f"no cluster {wanted!r}; there {'is' if len(names) == 1 else 'are'} {some(names, 20)}")


def cards_in(files: Iterable[Contents]) -> Cards:
    cards: dict[str, set[Card]] = defaultdict(set)
    for contents in files:
        cards[contents.cluster] |= contents.cards
    return dict(cards)


def cards_of(database: DuckDBPyConnection, entries: str) -> Cards:
    cards: dict[str, set[Card]] = {}
    for cluster, node, uuid in database.execute(f"SELECT DISTINCT cluster, {CARD} FROM {entries}").fetchall():
        cards.setdefault(cluster, set()).add((node, uuid))
    return cards


def have_one_in_common(cards: Set[Card], others: Set[Card]) -> bool:
    def on_any_node(one: Set[Card], other: Set[Card]) -> bool:
        return any(("", uuid) in other for _, uuid in one if uuid)

    return not cards.isdisjoint(others) or on_any_node(cards, others) or on_any_node(others, cards)


def sharing(cards: set[Card], others: Cards) -> list[str]:
    return sorted(name for name, theirs in others.items() if have_one_in_common(cards, theirs))


def name_of_unnamed(*sources: Cards) -> str:
    """The name under which the cards that have no cluster are also known, if any."""
    unnamed = set().union(*(cards.get("", ()) for cards in sources))
    names = {name for cards in sources for name in sharing(unnamed, cards)} - {""}
    if len(names) > 1:
        raise GpuledgerError(
            f"cards with no cluster are also known in {some([*map(repr, names)])}, and would count twice: "
            "give the same --cluster and --cluster-label as when the archive was written"
        )
    return next(iter(names), "")


def renamed(stored: Cards, live: Cards, in_store: Iterable[str]) -> dict[str, str]:
    """Names that stand for another. Two real names are one cluster only if neither source knows them both."""
    found = {}
    for name in stored.keys() - live.keys() - {"", *in_store}:
        if len(others := set(sharing(stored[name], live)) - stored.keys() - {""}) == 1:
            found[name] = others.pop()
    unexplained = {name: cards for name, cards in live.items() if name not in found.values()}
    if name := name_of_unnamed(stored, unexplained):
        found[""] = found.get(name, name)
    return found


def by_cluster(files: Iterable[Contents], renamed: Mapping[str, str]) -> dict[str, dict[int, Contents]]:
    """By name and day. A file keeps its own name on a day that the other name has too."""
    days: dict[str, dict[int, Contents]] = defaultdict(dict)
    for contents in sorted(files, key=lambda contents: contents.cluster in renamed):
        name = renamed.get(contents.cluster, contents.cluster)
        days[contents.cluster if contents.day in days[name] else name][contents.day] = contents
    return dict(days)


def doubled(files: Iterable[Contents]) -> list[str]:
    """Notes on clusters that have the same cards on the same day."""
    by_day, found = defaultdict(list), {}
    for contents in sorted(files, key=lambda contents: (contents.day, contents.cluster)):
        by_day[contents.day].append(contents)
    for day, same_day in by_day.items():
        for one, other in combinations(same_day, 2):
            if have_one_in_common(one.cards, other.cards):
                found[one.cluster, other.cluster] = day
    return [
        f"The archive has the same cards under {spelled(one)} and {spelled(other)}, last on {date_of(day)}. "
        "If they are one cluster, its hours count twice: choose one with --cluster."
        for (one, other), day in found.items()
    ]
