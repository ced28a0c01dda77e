"""The rule about holders that work, but little. It judges the whole time for which a container has held its share."""

from collections.abc import Iterator
from functools import partial

from gpuledger.audit.continuity import observed_for
from gpuledger.audit.declaration import Alert, Looks, Rule
from gpuledger.audit.findings import Observation, Severity, Subject, Thresholds, Wording
from gpuledger.audit.parties import (
    HOLDER,
    NOT_ALLOCATED,
    continuing,
    holders,
    may_have_lasted,
    trespassers,
    trespassers_query,
)
from gpuledger.audit.partners import has_partner, own_partners, unless_partnered
from gpuledger.audit.queries import CONTAINER, bracketed, lines, series
from gpuledger.audit.support import (
    SUPPORTED,
)
from gpuledger.durations import format_age
from gpuledger.metrics import Metric
from gpuledger.sources.choice import SourceKind
from gpuledger.sources.figures import Use
from gpuledger.sources.selectors import later
from gpuledger.sources.snapshot import Snapshot, holding_of


def _used(use: Use) -> float | None:
    """The part of its share that it used, in the time for which that is known."""
    observed = observed_for(use)
    if not observed or not use.held or use.idle_seconds is None:
        return None
    known = observed * use.held
    # Time that is not idle has video work in it, and busy time has bursts above the share.
    return max(known - use.idle_seconds, use.busy_seconds or 0) / known


def _little_used(snapshot: Snapshot, limits: Thresholds) -> Iterator[tuple[Use, float, float]]:
    """Each with its observed time, and the part of its share that it used in that time."""

    def is_at_work(use: Use) -> bool:
        return (_used(use) or 0) >= limits.low_use if use.is_holder else (use.busy or 0) >= limits.busy

    elsewhere = {use.container for use in trespassers(snapshot)}  # that is wrong-device
    is_partnered = has_partner(snapshot, is_at_work)
    for use in holders(snapshot):
        used = _used(use)
        if used is None or used >= limits.low_use or use.container in elsewhere or is_partnered(use):
            continue
        if use.pending_for is None and (use.idle_for or 0) < limits.idle_for:
            yield use, observed_for(use) or 0, used


def low_use(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    for use, observed, used in _little_used(snapshot, limits):
        if observed >= limits.low_use_for:
            smaller = "a replica or a MIG instance" if use.held == 1 else "a smaller share"
            yield Observation(
                Severity.WARNING,
                Subject.of(use),
                f"has held {use.held:.2f} of a card for {format_age(observed)}, and used {used:.0%} of that",
                Wording(
                    f"ask {use['user'] or 'its owner'} to move it to {smaller}, or to release it between uses",
                    f"move it to {smaller}, or release it between uses",
                ),
            )


def _undecided(snapshot: Snapshot, limits: Thresholds) -> Iterator[Use]:
    old_enough = may_have_lasted(snapshot, limits.low_use_for)
    for use, observed, _ in _little_used(snapshot, limits):
        uncounted = snapshot.uncounted.get(holding_of(use))
        if uncounted and uncounted.may_be_older and observed < limits.low_use_for and old_enough(use):
            yield use


def _not_of_another_rule(limits: Thresholds, *, ended_too: bool) -> str:
    return lines(
        f"unless {series(Metric.IDLE_DURATION)} >= {limits.idle_for}",
        f"unless {series(Metric.PENDING_DURATION)}",
        f"unless on ({CONTAINER}) {trespassers_query(ended_too=ended_too)}",
    )


def _known(*matchers: str) -> str:
    held, unobserved = (series(each, HOLDER, *matchers) for each in (Metric.HELD_SECONDS, Metric.UNOBSERVED_SECONDS))
    return f"({held} - {unobserved})"


def _at_work(limits: Thresholds, *matchers: str) -> str:
    known, least = _known(*matchers), limits.low_use
    idle, busy = (series(each, HOLDER, *matchers) for each in (Metric.IDLE_SECONDS, Metric.BUSY_SECONDS))
    well_used = bracketed(f"({known} - {idle}) / {known} >= {least}", f"or {busy} / {known} >= {least}")
    guests = series(Metric.MEAN_UTILIZATION, NOT_ALLOCATED, *matchers)
    return lines(f"{well_used} and {series(Metric.HELD, HOLDER, *matchers)}", f"or {guests} >= {limits.busy}")


def _low_query(limits: Thresholds, *, ended_too: bool = False) -> str:
    return lines(
        f"({_known()} - {series(Metric.IDLE_SECONDS, HOLDER)}) / {_known()} < {limits.low_use}",
        f"and {_known()} / ({series(Metric.HELD, HOLDER)} > 0) >= {limits.low_use_for}",
        f"unless {series(Metric.BUSY_SECONDS, HOLDER)} / {_known()} >= {limits.low_use}",
        _not_of_another_rule(limits, ended_too=ended_too),
        unless_partnered(partial(_at_work, limits)),
    )


def _ending(step: int, *matchers: str) -> str:
    held = series(Metric.HELD, HOLDER, *matchers)
    return f"{held} unless {later(held, step)}"


def _restarted_and_at_work(limits: Thresholds, step: int, restarts_since: float, *matchers: str) -> str:
    restarted = continuing(_ending(step, *matchers), restarts_since, *matchers)
    return f"{restarted} and {bracketed(_at_work(limits, *matchers))}"


def _endings(limits: Thresholds, looks: Looks) -> str:
    """Wider than the rule, and cheaper: each operator leaves few series."""
    idle, ending, mostly = series(Metric.IDLE_SECONDS, HOLDER), _ending(looks.step), 1 - limits.low_use
    long_idle = f"{idle} / ({ending}) >= {limits.low_use_for * mostly}"
    seldom_busy = f"{series(Metric.BUSY_SECONDS, HOLDER)} * {mostly / limits.low_use} <= {idle}"
    restarted = doing_well = ""
    if looks.restarts_since is not None:
        restarted = f"or {continuing(ending, looks.restarts_since)}"
        # One that did well since its reader restarted would be taken for its own partner.
        doing_well = f"or {own_partners(partial(_restarted_and_at_work, limits, looks.step, looks.restarts_since))}"
    alone = lines(bracketed(f"{long_idle} and {seldom_busy}", restarted), unless_partnered(partial(_at_work, limits)))
    return lines(bracketed(alone, doing_well), _not_of_another_rule(limits, ended_too=True))


LOW_USE = Rule(
    low_use,
    name="low-use",
    sources={SourceKind.SIDECAR: SUPPORTED, SourceKind.DCGM: SUPPORTED},
    severities=(Severity.WARNING,),
    finds="A container has held a card, or a part of one, for long, and has used little of what it held. If it is idle "
    "now, the finding is `idle-holder`. There is none while a [partner](#partners) uses the card well.",
    thresholds=("low_use", "low_use_for", "idle_for", "busy"),
    history=(partial(_low_query, ended_too=True),),
    endings=_endings,
    undecided=_undecided,
    alerts=(
        Alert(
            "GpuLowUse",
            _low_query,
            "info",
            "{{ $labels.namespace }}/{{ $labels.pod }} has used {{ $value | humanizePercentage }} of the GPU that it "
            "holds.",
            lasting="15m",
        ),
    ),
)
