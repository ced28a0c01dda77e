"""`gpuledger why`."""

from collections.abc import Iterator

from gpuledger.cli.render import receipts
from gpuledger.cli.render.output import Block, Page, Paragraph
from gpuledger.cli.render.table import Cell
from gpuledger.why.answer import JobAnswer

_CSV_COLUMNS = ("namespace", "name", "kind", "status", "outcome", "summary", "cause", "says", "nextStep", "unseen")


def _blocks(answer: JobAnswer, now: float) -> Iterator[Block]:
    yield Paragraph(answer.summary, "bold")
    yield from [""] * bool(answer.reasons)
    for reason in answer.reasons:
        yield Paragraph(reason.says, indent="  ", lead=[Cell("- ")])
        if reason.next_step:
            yield Paragraph(f"Next: {reason.next_step}.", "green", "  ")
    if answer.unseen:
        yield from ("", Paragraph("Not seen:", "dim"))
        yield from (Paragraph(each, "dim", "  ", [Cell("- ", "dim")]) for each in answer.unseen)
    if not answer.job.is_active:
        yield from receipts.receipt_details(answer.job, now)


def answer_page(answer: JobAnswer, now: float) -> Page:
    job = answer.job
    head = {"namespace": job.namespace, "name": job.name, "kind": job.kind, "status": job.status}
    head |= {"outcome": answer.outcome.value, "summary": answer.summary}
    reasons = [
        {"cause": each.cause.value, "says": each.says, "nextStep": each.next_step or None, "evidence": each.evidence}
        for each in answer.reasons
    ]
    return Page(
        lambda: _blocks(answer, now),
        lambda: {**head, "reasons": reasons, "unseen": answer.unseen},
        _CSV_COLUMNS,
        lambda: ({**head, **each, "unseen": "; ".join(answer.unseen)} for each in reasons or [{}]),
    )
