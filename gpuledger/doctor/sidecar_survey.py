"""Asking Prometheus, and the sidecars that it lacks, how they are."""

import time
from collections.abc import Sequence
from contextlib import suppress

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.pods import PodView
from gpuledger.doctor.sidecars import AGE, PROBLEM, Sidecars, name_of, states_of
from gpuledger.sources.discovery import sidecar_targets
from gpuledger.sources.prometheus import Prometheus
from gpuledger.sources.scrape import Scraped

_MOST_ASKED = 200  # through the API server
_FORBIDDEN = "not allowed"


def survey_sidecars(
    client: Client | None, store: Prometheus | None, pods: Sequence[PodView] | None, scraped: Scraped
) -> Sidecars:
    """`scraped` has those that --reader names."""
    sidecars = Sidecars(pods, time.time(), answers=states_of(scraped.samples))
    with suppress(ApiError):  # the Prometheus check says why
        sidecars.stored = states_of({name: store.instant(name) for name in (AGE, PROBLEM)}) if store else {}
    known = sidecars.states
    lacking = [pod for pod in sidecars.expected if name_of(pod) not in known][:_MOST_ASKED]
    if client and lacking:
        # With no node in its scope, each target has a failure of its own.
        targets, asked = sidecar_targets(client, lacking, set()), Scraped()
        asked.scrape(
            each._replace(scope={key: each.scope[key] for key in each.scope.keys() - {"node"}}) for each in targets
        )
        sidecars.answers |= states_of(asked.samples)
        for pod, target in zip(lacking, targets, strict=True):
            failure = asked.failures.get(target.endpoint.name, "it is not a sidecar of this pod")
            if name_of(pod) not in sidecars.answers and not failure.startswith(_FORBIDDEN):
                sidecars.failures[name_of(pod)] = failure
    return sidecars
