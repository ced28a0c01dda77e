"""Which exemptions keep a job from being stopped. Where one is unclear, it does. Pure."""

import math
from collections.abc import Iterable, Iterator, Mapping

from gpuledger.audit import exemptions
from gpuledger.audit.rules import RULES
from gpuledger.audit.waste_rules import IDLE_HOLDER
from gpuledger.views.jobs import JobRow

_ONLY_FOR_THE_AUDIT = RULES.keys() - {IDLE_HOLDER.name}


def _end(found: Mapping[str, str]) -> float:
    if exemptions.UNTIL not in found and exemptions.RULES not in found:
        return -math.inf
    rules = set(exemptions.rules_of(found))
    if rules and rules <= _ONLY_FOR_THE_AUDIT:
        return -math.inf
    end = exemptions.expiry_of(found.get(exemptions.UNTIL, ""))
    return math.inf if end is None else end


def protected_until(places: Iterable[Mapping[str, str]]) -> float:
    """Given the annotations of each object that can carry an exemption."""
    return max(map(_end, places), default=-math.inf)


def places_of(row: JobRow, annotations: exemptions.Annotations) -> Iterator[Mapping[str, str]]:
    yield annotations.get(("namespace", row.namespace), {})
    yield annotations.get(("job", row.namespace, row.kind, row.name), {})
    for pod in row.pods:
        if not pod.is_finished:
            yield pod.meta.annotations
            yield annotations.get(("node", pod.node), {})
