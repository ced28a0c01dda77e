"""The check that Prometheus scrapes the readers."""

from collections.abc import Iterator, Sequence

from gpuledger.cluster.errors import ApiError
from gpuledger.doctor.checks import Check, Outcome
from gpuledger.metrics import Metric
from gpuledger.sources.prometheus import Prometheus
from gpuledger.wording import some


def check_prometheus(prometheus: Prometheus | None, reader_nodes: Sequence[str]) -> Iterator[Check]:
    if prometheus is None:
        cure = "pass --prometheus if you have one; `top` and `audit` work without, `report` does not"
        yield Check("prometheus", Outcome.UNCHECKED, "none was found", cure)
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
        yield Check("prometheus", Outcome.FAILED, str(error), "check the address, the token and the CA")
        return
    missing = [node for node in reader_nodes if node not in scraped]
    if renamed:
        cure = "set honor_labels: true on its scrape job; the chart's monitors have it"
        yield Check("prometheus", Outcome.FAILED, "the workloads' labels are renamed to exported_*", cure)
    elif missing or not scraped:
        cure = "set metrics.podMonitor=true in the chart, with the metrics.labels that your Prometheus selects"
        yield Check(
            "prometheus", Outcome.FAILED, f"{prometheus.name} does not scrape {some(missing) or 'a reader'}", cure
        )
    elif twice := [node for node, count in scraped.items() if count > 1]:
        cure = "keep one scrape job; the CLI copes, but a plain sum() counts double"
        yield Check("prometheus", Outcome.WARNING, f"{some(twice)} scraped more than once", cure)
    else:
        yield Check("prometheus", Outcome.OK, f"{prometheus.name} scrapes {len(scraped)} reader(s), with labels intact")
