"""The verdicts on every card, as a few checks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from gpuledger.doctor.checks import Check, Outcome
from gpuledger.doctor.comparison.verdicts import BothSides, Compared, Doubt
from gpuledger.durations import format_age
from gpuledger.units import GIB
from gpuledger.wording import some

_MOST_CARDS = 8
_OTHER_UNIT = 500  # times. The nearest wrong unit is a thousand times the right one
_ASK_THE_DRIVER = {
    Compared.BUSY: "nvidia-smi dmon -s u",
    Compared.MEMORY: "nvidia-smi -q -d MEMORY",
    Compared.ENERGY: "nvidia-smi dmon -s p",
}
_REMEDIES = {
    Doubt.NOT_LISTED: "run dcgm-exporter on the node, and keep the UUID label in its scrape",
    Doubt.NOT_EXPORTED: "add the field to dcgm-exporter's list; a MIG card's busy time needs the profiling fields",
    Doubt.NOT_READ: "see the other checks; the driver may not have this figure for the card",
    Doubt.TOO_SHORT: "run this again later",
    Doubt.TOO_NOISY: "run this again later, or add the profiling fields to dcgm-exporter's list",
    Doubt.IN_STEP: "add the profiling fields to dcgm-exporter's list; they are means",
    Doubt.CAPPED: "compare `dcgmi dmon -e 1001` with an instance that you know to be fully busy",
}


class CardName(NamedTuple):
    node: str
    uuid: str

    def __str__(self) -> str:
        return f"{self.uuid} on {self.node}"


OfACard = Mapping[Compared, BothSides | Doubt]
Verdicts = Mapping[CardName, OfACard]


def _amount(figure: Compared, mean: float, seconds: float) -> str:
    if figure is Compared.BUSY:
        return f"{mean:.0%}"
    return f"{mean / GIB:,.1f} GiB" if figure is Compared.MEMORY else f"{mean * seconds / 3600:,.1f} Wh"


def _both(figure: Compared, found: BothSides) -> str:
    ours, theirs, allowed = (_amount(figure, each, found.seconds) for each in found[:3])
    allowed = allowed.replace("%", " points")
    over = " ".join(filter(None, (format_age(round(found.seconds / 60) * 60), found.basis)))
    return f"reader {ours}, dcgm-exporter {theirs} over {over} (a gap of {allowed} is allowed)"


def _fits(one: BothSides, other: BothSides) -> bool:
    return abs(one.ours - other.theirs) <= other.allowed


def _hint(card: CardName, failed: Mapping[CardName, BothSides]) -> str:
    found = failed[card]
    low, high = sorted((found.ours, found.theirs))
    if 0 < low * _OTHER_UNIT < high:
        return ", so one is in another unit"
    twins = (
        name for name, each in failed.items() if name.node == card.node and _fits(found, each) and _fits(each, found)
    )
    return next((f", as if swapped with {name.uuid}" for name in twins), "")


def _disagreement(figure: Compared, failed: Mapping[CardName, BothSides]) -> Check:
    worst = sorted(failed, key=lambda card: -abs(failed[card].gap) / failed[card].allowed)[:_MOST_CARDS]
    cards = [f"{card}: {_both(figure, failed[card])}{_hint(card, failed)}" for card in worst]
    more = [f"and {len(failed) - len(worst)} more"] * (len(failed) > len(worst))
    cure = (
        f"before you bill for these cards, see which side `{_ASK_THE_DRIVER[figure]}` takes on the node. If the reader "
        "is wrong, run `gpuledger doctor --gpu --self-test --record FILE` there, and report a bug with the file. "
        "If dcgm-exporter is wrong, restart it, and check the units in its list of fields"
    )
    return Check(f"dcgm-{figure}", Outcome.FAILED, f"{len(failed)} card(s) disagree: {'; '.join(cards + more)}", cure)


def _agreement(figure: Compared, agreed: Mapping[CardName, BothSides], cards: int) -> Check:
    card, furthest = max(agreed.items(), key=lambda pair: abs(pair[1].gap))
    seconds = fmean(each.seconds for each in agreed.values())
    weights = [each.seconds for each in agreed.values()]
    sides = [each.ours for each in agreed.values()], [each.theirs for each in agreed.values()]
    ours, theirs = (_amount(figure, fmean(side, weights), seconds) for side in sides)
    overall = f"on average reader {ours}, dcgm-exporter {theirs}; furthest apart is " * (len(agreed) > 1)
    detail = f"{len(agreed)} of {cards} card(s) agree: {overall}{card}: {_both(figure, furthest)}"
    return Check(f"dcgm-{figure}", Outcome.OK, detail)


def _doubts(verdicts: Verdicts) -> Iterator[Check]:
    cards: dict[tuple[Doubt, str], list[str]] = defaultdict(list)
    for card, of_card in verdicts.items():
        for doubt in dict.fromkeys(each for each in of_card.values() if isinstance(each, Doubt)):
            cards[doubt, ", ".join(figure for figure, each in of_card.items() if each is doubt)].append(str(card))
    for (doubt, figures), names in cards.items():
        yield Check(
            "dcgm", Outcome.UNCHECKED, f"not compared for {some(names, 3)}: {figures}: {doubt}", _REMEDIES[doubt]
        )


def summarise(verdicts: Verdicts) -> Iterator[Check]:
    for figure in Compared:
        compared = {card: found for card, each in verdicts.items() if isinstance(found := each[figure], BothSides)}
        if failed := {card: each for card, each in compared.items() if not each.agrees}:
            yield _disagreement(figure, failed)
        if agreed := {card: each for card, each in compared.items() if each.agrees}:
            yield _agreement(figure, agreed, len(verdicts))
    yield from _doubts(verdicts)
