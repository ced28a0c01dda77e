"""Samples in Prometheus's text format.

prometheus_client sorts and escapes every label again for every sample, which was nine tenths of a scrape: a container's
fifteen samples share one set of fifteen labels. The tests hold this text to that library's parser and to promtool.
"""

from collections.abc import Iterator, Mapping

from gpuledger.reader.export import arena
from gpuledger.reader.export.exporter import Exporter, Labels, Samples


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _label_text(labels: Labels) -> str:
    values = "".join(labels.values())
    if _escaped(values) != values:
        labels = {key: _escaped(text) for key, text in labels.items()}
    return ",".join([f'{key}="{text}"' for key, text in labels.items()])


def _families(prefix: str, helps: Mapping[str, str], samples: Samples) -> Iterator[bytes]:
    lines: dict[str, list[str]] = {name: [] for name in helps}
    previous: Labels | None = None
    label_text = ""
    for name, labels, value in samples:
        if value is None:
            continue
        if labels is not previous:
            previous, label_text = labels, f"{{{_label_text(labels)}}} "
        lines[name] += prefix, name, label_text, repr(float(value)), "\n"
    for name, of_family in lines.items():
        if of_family:
            kind = "counter" if name.endswith("_total") else "gauge"
            head = f"# HELP {prefix}{name} {helps[name]}\n# TYPE {prefix}{name} {kind}\n"
            yield (head + "".join(of_family)).encode(errors="replace")


def render(metrics: Exporter, with_arena: bool = False) -> bytes:
    with metrics.reader.lock:
        families = list(_families(metrics.prefix, metrics.help, metrics.samples()))
        if with_arena and not metrics.is_stale():
            families += _families("", arena.HELP, arena.arena_samples(metrics.reader.ledger, metrics.identity["node"]))
    return b"".join(families)
