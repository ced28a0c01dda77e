"""Samples in Prometheus's text format."""

from collections.abc import Iterable, Mapping

from prometheus_client import Metric, generate_latest

from gpuledger.reader import arena
from gpuledger.reader.metrics import Metrics, Samples


class _Families:
    def __init__(self) -> None:
        self._families: list[Metric] = []

    def add(self, prefix: str, helps: Mapping[str, str], samples: Samples) -> None:
        families = {
            name: Metric(prefix + name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
            for name, text in helps.items()
        }
        for name, labels, value in samples:
            if value is not None and name in families:
                families[name].add_sample(prefix + name, dict(labels), value)
        self._families += [family for family in families.values() if family.samples]

    def collect(self) -> Iterable[Metric]:
        return self._families


def render(metrics: Metrics, with_arena: bool = False) -> bytes:
    families = _Families()
    with metrics.reader.lock:
        families.add(metrics.prefix, metrics.help, metrics.samples())
        if with_arena and not metrics.is_stale():
            families.add("", arena.HELP, arena.arena_samples(metrics.reader.ledger, metrics.identity["node"]))
    return generate_latest(families)
