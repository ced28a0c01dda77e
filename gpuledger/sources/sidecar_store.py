"""The sidecars' series under the names of the node readers', so that one query and one search serve for both."""

import re

from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.past_reader import PastReader
from gpuledger.sources.period import Period
from gpuledger.sources.prometheus import Prometheus, RewritingService
from gpuledger.sources.sightings import MINUTE, SIDECARS_ONLY, Sightings

# A string may hold a user's text, and stays as it is.
_STRING_OR_NAME = re.compile(rf'("(?:[^"\\]|\\.)*")|\b(?!{SIDECAR_PREFIX}){PREFIX}')


def of_sidecars(expression: str) -> str:
    return _STRING_OR_NAME.sub(lambda found: found[1] or SIDECAR_PREFIX, expression)


def sidecar_store(store: Prometheus) -> Prometheus:
    renamed = Prometheus(RewritingService(store.service, of_sidecars), store.moment)
    renamed.warnings = store.warnings
    return renamed


def sidecars_past(store: Prometheus, seen: Sightings) -> PastReader | None:
    """None unless a node had sidecars and no node reader."""
    firsts = [runs[0].first for (_, trouble), runs in seen.troubles.items() if trouble == SIDECARS_ONLY]
    period = Period(max(seen.period.start, int(min(firsts, default=0)) - MINUTE), seen.period.end)
    return PastReader(sidecar_store(store), Sightings(period)) if firsts else None
