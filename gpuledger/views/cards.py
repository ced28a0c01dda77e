"""One row per card. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import CardUse, Use, total


@dataclass(slots=True)
class CardRow:
    card: CardUse
    uses: list[Use]

    @property
    def is_partial(self) -> bool:
        """Someone who is not among `uses` may hold a part of it. A sidecar sees only its own pod."""
        if self.card.source is SourceKind.SIDECAR:
            return round(sum(use.held or 0 for use in self.uses), 3) < 1
        return bool(self.card.unobserved_holding)

    @property
    def held(self) -> float | None:
        return total(use.held for use in self.uses) if self.uses or self.is_partial else 0.0


def card_rows(cards: Sequence[CardUse], uses: Sequence[Use]) -> list[CardRow]:
    by_card = defaultdict(list)
    for use in uses:
        by_card[use.card].append(use)
    return [CardRow(card, sorted(by_card[card.node, card.uuid], key=lambda use: -(use.busy or 0))) for card in cards]
