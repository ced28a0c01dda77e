"""The pieces of the rules' PromQL, laid out so that the alert file can be read.

A series can be stored twice, by two scrape jobs. `and` and `unless` do not mind, but a sum must go through `summed`.
"""

from textwrap import indent

from gpuledger.metrics import Metric
from gpuledger.sources.promql import once

CARD = "node, gpu_uuid"
CONTAINER = "namespace, pod, pod_uid, container"
JOB = "namespace, job_kind, job_name"
USE = f"{CARD}, {CONTAINER}"
NOT_MIG = 'mig_profile=""'
SIEVED = 3900  # seconds: an hour, and the five minutes for which a sample is there after its scrape


def series(metric: Metric, *matchers: str) -> str:
    return f"{metric.series}{{{', '.join(matchers)}}}" if matchers else metric.series


def highest(metric: Metric, *matchers: str) -> str:
    """In a sieve's hour."""
    return f"max_over_time({series(metric, *matchers)}[{SIEVED}s])"


def lowest(metric: Metric, *matchers: str) -> str:
    return f"min_over_time({series(metric, *matchers)}[{SIEVED}s])"


def lines(*parts: str) -> str:
    return "\n".join(parts)


def bracketed(*parts: str) -> str:
    return lines("(", indent(lines(*parts), "  "), ")")


def summed(by: str, metric: Metric, expression: str) -> str:
    """`expression` has the labels of `metric`."""
    return f"sum by ({by}) {bracketed(once(metric, expression))}"
