"""The checks that Prometheus scrapes the readers, or the sidecars."""

from collections.abc import Iterator, Sequence

from gpuledger.cluster.errors import ApiError
from gpuledger.doctor.checks import Check, Outcome
from gpuledger.errors import GpuledgerError
from gpuledger.metrics import Metric
from gpuledger.schema import SIDECAR_PREFIX
from gpuledger.sources.prometheus import Prometheus
from gpuledger.wording import some

_NONE_FOUND = Check(
    "prometheus",
    Outcome.UNCHECKED,
    "none was found",
    "pass --prometheus if you have one; `top` and `audit` work without, `report` does not",
)


def unusable(error: GpuledgerError) -> Check:
    cure = "check the address, the token and the CA" if isinstance(error, ApiError) else "check --cluster"
    return Check("prometheus", Outcome.FAILED, str(error), cure)


def not_scraped(prometheus: Prometheus, what: str) -> Check:
    cure = "set metrics.podMonitor=true in the chart, with the metrics.labels that your Prometheus selects"
    return Check("prometheus", Outcome.FAILED, f"{prometheus.name} does not scrape {what}", cure)


def _scraped_twice(names: Sequence[str]) -> Check:
    cure = "keep one scrape job; the CLI copes, but a plain sum() counts double"
    return Check("prometheus", Outcome.WARNING, f"{some(names)} scraped more than once", cure)


def lately_scraped(prometheus: Prometheus, prefix: str, seconds: int) -> list[str]:
    """The nodes of readers, or of sidecars."""
    found = prometheus.instant(f"count by (node) (last_over_time({prefix}{Metric.READER_INFO}[{seconds}s]))")
    return [labels.get("node", "") for labels, _ in found]


def check_sidecar_scrape(prometheus: Prometheus | None, pods: Sequence[str]) -> Check:
    """`pods` have had a sidecar for long enough to be scraped."""
    if prometheus is None:
        return _NONE_FOUND
    try:
        found = prometheus.instant(f"count by (namespace, pod) ({SIDECAR_PREFIX}{Metric.READER_INFO})")
        # The target's own namespace and pod are meant to win, but its container is the sidecar.
        renamed = prometheus.instant(f'count({SIDECAR_PREFIX}{Metric.INFO}{{exported_container!=""}})')
    except ApiError as error:
        return unusable(error)
    scraped = {f"{labels.get('namespace', '')}/{labels.get('pod', '')}": count for labels, count in found}
    if renamed:
        cure = "drop the target's container label in its scrape job, as the chart's PodMonitor does"
        return Check("prometheus", Outcome.FAILED, "the workloads' containers are renamed to exported_container", cure)
    if missing := [pod for pod in pods if pod not in scraped]:
        return not_scraped(prometheus, f"the sidecar of {some(missing)}")
    if twice := [pod for pod, count in scraped.items() if count > 1]:
        return _scraped_twice(twice)
    if not scraped:
        return Check("prometheus", Outcome.UNCHECKED, f"{prometheus.name} has no sidecar to scrape yet")
    return Check("prometheus", Outcome.OK, f"{prometheus.name} scrapes {len(scraped)} sidecar(s), with labels intact")


def check_prometheus(prometheus: Prometheus | None, reader_nodes: Sequence[str]) -> Iterator[Check]:
    if prometheus is None:
        yield _NONE_FOUND
        return
    try:
        scraped = {
            labels.get("node", ""): n
            for labels, n in prometheus.instant(f"count by (node) ({Metric.READER_INFO.series})")
        }
        renamed = prometheus.instant(
            " or ".join(
                f'count({metric.series}{{exported_{label}!=""}})'
                for metric in (Metric.INFO, Metric.READER_INFO)
                for label in ("namespace", "pod", "container", "node")
            )
        )
    except ApiError as error:
        yield unusable(error)
        return
    missing = [node for node in reader_nodes if node not in scraped]
    if renamed:
        cure = "set honor_labels: true on its scrape job; the chart's monitors have it"
        yield Check("prometheus", Outcome.FAILED, "the workloads' labels are renamed to exported_*", cure)
    elif missing or not scraped:
        yield not_scraped(prometheus, some(missing) or "a reader")
    elif twice := [node for node, count in scraped.items() if count > 1]:
        yield _scraped_twice(twice)
    else:
        yield Check("prometheus", Outcome.OK, f"{prometheus.name} scrapes {len(scraped)} reader(s), with labels intact")
