"""Which sources a view of `top` used, and what they cannot know."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuledger.cli.render.output import DATA_FORMS, Page, Paragraph
from gpuledger.sources.choice import SourceChoice, SourceKind, source_sentences


def with_sources(
    page: Page, used: Collection[SourceKind], choice: SourceChoice, form: str, more: Sequence[str] = ()
) -> Page:
    """Under a table, and on standard error beside data. Scripts that read node readers' figures get no more lines."""
    sentences = [*source_sentences(used), *more]
    is_usual = set(used) == {SourceKind.READER} and choice is SourceChoice.AUTO and not more
    if form in DATA_FORMS:
        return page if is_usual else replace(page, notes=[*page.notes, *sentences])
    if is_usual and not sys.stdout.isatty():
        return page
    return replace(page, blocks=lambda: [*page.blocks(), *(Paragraph(each, "dim") for each in sentences)])
