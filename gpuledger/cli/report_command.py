"""`gpuledger report`."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import typer

from gpuledger.cli.flags import ConventionFlags, ReportFlags, TargetFlags, checked
from gpuledger.cli.render import output
from gpuledger.cli.render.report import report_page
from gpuledger.durations import format_moment, minute_notes, parse_moment, parse_month
from gpuledger.errors import GpuledgerError
from gpuledger.ledger.entries import Entries
from gpuledger.ledger.gather import gather
from gpuledger.ledger.request import Clusters, Detail
from gpuledger.ledger.signs import other_source_remark
from gpuledger.report.build import knows_no_queue, report_of
from gpuledger.report.coverage import Cause
from gpuledger.report.currency import known_currency, one_currency
from gpuledger.report.efficiency import ProfiledJob, profiled_jobs
from gpuledger.report.fit import Fit, fits_of
from gpuledger.report.notes import Provenance
from gpuledger.report.rows import Report
from gpuledger.report.tariff import Prices, Tariff
from gpuledger.report.terms import ChargeBasis, Terms, parse_groupings
from gpuledger.sources.kueue_queues import local_queue_names
from gpuledger.sources.period import Period, retention_remark
from gpuledger.sources.promql import QueryStore
from gpuledger.sources.session import Session

_SIGNS = "$€£"


def parse_prices(given: Sequence[str]) -> Prices:
    default, by_model, signs = None, {}, list[str]()
    for each in given:
        model, amount = each.split("=", 1) if "=" in each else ("", each)
        try:
            price = float(amount.strip().strip(_SIGNS))
        except ValueError:
            price = math.nan
        if not 0 <= price < math.inf:
            raise ValueError(f"{each!r} is not a price; write it like 2.50, or H100=4.10, and repeat the flag for more")
        signs += (sign for sign in _SIGNS if sign in amount)
        if model.strip():
            by_model[model] = price
        else:
            default = price
    return Prices(default, by_model, one_currency(map(known_currency, signs)))


def _period(flags: ReportFlags, now: float, notes: list[str]) -> Period:
    if flags.month is None:
        since = checked("--since", parse_moment, "7d" if flags.since is None else flags.since, now)
        until = min(checked("--until", parse_moment, "now" if flags.until is None else flags.until, now), now)
        if int(since) >= int(until):
            raise GpuledgerError(f"--since ({format_moment(since)}) must be before --until ({format_moment(until)})")
        notes += minute_notes(flags.since, flags.until)
        return Period(int(since), int(until))
    if flags.since is not None or flags.until is not None:
        raise typer.BadParameter("give it in place of --since and --until, not with them", param_hint="--month")
    start, end = checked("--month", parse_month, flags.month, now)
    if start >= int(now):
        raise GpuledgerError(f"the month {format_moment(start)[:7]} has not begun")
    if end > now:
        notes.append(f"The month {format_moment(start)[:7]} is not over. The report ends at {format_moment(now)}.")
    return Period(start, min(end, int(now)))


def _tariff(flags: ReportFlags, notes: list[str]) -> Tariff:
    prices = checked("--price", parse_prices, flags.price or ())
    if flags.rates is None:
        if flags.spread_unallocated and not prices:
            raise typer.BadParameter("it moves cost, so give --price or --rates", param_hint="--spread-unallocated")
        return Tariff(prices)
    from gpuledger.report.rates_file import MAX_BYTES, parse_rates

    try:
        with open(flags.rates, "rb") as file:
            found = parse_rates(flags.rates, file.read(MAX_BYTES + 1))
    except OSError as error:
        raise GpuledgerError(f"cannot read {flags.rates!r}: {error.strerror}") from error
    notes += found.notes
    return Tariff(prices, found.rates, checked("--price", one_currency, (found.currency, prices.currency)))


class _Ledger:
    """Prometheus, an archive, or both."""

    def __init__(self, target: TargetFlags, archive: str | None, names: ConventionFlags | None) -> None:
        self._archive, self._clusters = archive, Clusters(target.cluster_label, target.cluster or "")
        self._store: QueryStore | None = None
        self.why_no_store = ""
        self.session = session = Session(target, names)
        self._choice, self._conventions = session.choice, session.conventions
        try:
            self._store = session.need_prometheus("report")
        except GpuledgerError as error:
            if archive is None or target.prometheus:
                raise
            self.why_no_store = str(error)

    @property
    def provenance(self) -> Provenance:
        if self._store is None:
            return Provenance(archive=self._archive or "", choice=self._choice)
        retention = partial(retention_remark, self._store)
        other = partial(other_source_remark, self._store, self._clusters, self._choice)
        return Provenance(self._store.name, self._archive or "", retention, self._choice, other)

    def read(self, period: Period, detail: Detail, doing: str) -> Entries:
        store, clusters, choice, read = self._store, self._clusters, self._choice, None
        if store is not None:
            from gpuledger.ledger.combined import read_combined

            track = output.progress(doing)
            read = partial(
                read_combined,
                store,
                clusters=clusters,
                detail=detail,
                track=track,
                choice=choice,
                conventions=self._conventions,
            )
        return gather(read, self._archive, period, clusters, store, choice)


def _profiled(entries: Entries, report: Report) -> list[ProfiledJob]:
    return profiled_jobs(entries, report.namespace, has_several_clusters=len(report.clusters) > 1)


def _print_html(ledger: _Ledger, entries: Entries, report: Report, terms: Terms, fits: list[Fit] | None) -> None:
    from gpuledger.cli.render.report_html import render_html
    from gpuledger.report.summary import period_before, summarise

    try:
        earlier = ledger.read(period_before(report.period), Detail.NONE, "Adding up the period before")
        summary = summarise(entries, earlier, report.period, report.namespace, terms.tariff)
    except GpuledgerError as error:
        report.notes.append(f"The period before could not be read, so there is no comparison: {error}")
        summary = summarise(entries, None, report.period, report.namespace, terms.tariff)
    print(render_html(report, fits, summary, _profiled(entries, report)))
    for note in report.notes:
        output.note(note)


def run(target: TargetFlags, flags: ReportFlags, names: ConventionFlags | None = None) -> int:
    """Returns the exit status."""
    notes: list[str] = []
    by, is_html = checked("--by", parse_groupings, flags.by or "queue"), flags.output == "html"
    period, tariff = _period(flags, time.time(), notes), _tariff(flags, notes)
    namespace = "" if target.all_namespaces else target.namespace or ""
    match = {"namespace": namespace} if namespace else {}
    terms = Terms(by, match, tariff, ChargeBasis(flags.charge), flags.spread_unallocated, has_days=is_html)
    detail = Detail.ALL if is_html else Detail.NONE
    detail |= Detail.TEAM if "team" in by else Detail.NONE
    detail |= Detail.SIZE | Detail.ACTIVITY if flags.fit else Detail.NONE

    ledger = _Ledger(target, flags.archive, names)
    if "queue" in by and "namespace" not in by and not namespace and ledger.session.conventions.queue_labels:
        local_queues, remarks = local_queue_names(ledger.session)
        terms, notes = replace(terms, local_queues=local_queues), notes + remarks
    try:
        entries = ledger.read(period, detail, "Adding up")
        if not flags.by and flags.output in ("table", "html") and knows_no_queue(entries):
            terms = replace(terms, by=("namespace",))
        report = report_of(entries, period, terms, ledger.provenance)
    except GpuledgerError:
        for note in notes:  # a minute may well have no data
            output.note(note)
        raise
    report.notes += notes
    if ledger.why_no_store and any(gap.cause == Cause.NO_DATA for gap in report.coverage.lacking):
        report.notes.append(f"Only the archive was read: {ledger.why_no_store}")
    fits = fits_of(entries, report.covered, namespace, tariff) if flags.fit else None
    if is_html:
        _print_html(ledger, entries, report, terms, fits)
    else:
        profiled = _profiled(entries, report) if flags.fit else []
        output.show(report_page(report, terms, fits, flags.output, profiled), flags.output)
    if flags.strict and report.coverage.lacking:
        output.note(f"error: --strict, and a part of the period is lacking. {report.coverage.sentence}")
        return 2
    return 0
