"""Our own metrics out of Prometheus's text format."""

import math
import re
from collections import defaultdict
from functools import cache

from prometheus_client.parser import text_string_to_metric_families

from gpuledger.schema import PREFIX
from gpuledger.sources.figures import Labels, Sample

_NAMES = re.compile(r'[a-zA-Z_]\w*=(",[a-zA-Z_]\w*=)*', re.ASCII)


def _plain_names(between_values: tuple[str, ...]) -> list[str]:
    """Empty unless they are written as a reader writes them."""
    names = [each.strip(",=") for each in between_values]
    return names if _NAMES.fullmatch('"'.join(between_values)) and len(set(names)) == len(names) else []


class _LabelTexts(dict[str, Labels]):
    """A container's fifteen metrics share one text, and a node's containers most of their names and values."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, ...], list[str]] = {}
        self._values: dict[str, str] = {}

    def __missing__(self, text: str) -> Labels:
        *parts, last = text.split('"')
        if (names := self._names.get(between := tuple(parts[::2]))) is None:
            names = self._names[between] = _plain_names(between)
        if names and not last and len(parts) == 2 * len(names) and "\\" not in text:
            self[text] = dict(zip(names, map(self._values.setdefault, parts[1::2], parts[1::2]), strict=True))
        else:  # the library's parser is slow
            (family,) = text_string_to_metric_families(f"m{{{text}}} 0")
            self[text] = family.samples[0].labels
        return self[text]


def _number(text: str) -> float | None:
    """A time may follow it."""
    return value if math.isfinite(value := float((text.split() or [""])[0])) else None


def parse_exposition(text: str) -> dict[str, list[Sample]]:
    """Our own metrics, by their full names. Raises ValueError for a line of ours that is not a sample."""
    samples, known, numbers = defaultdict(list), _LabelTexts(), cache(_number)
    for line in text.split("\n"):
        if line.startswith(PREFIX) and "{" in line:
            name, _, rest = line.partition("{")
            labels, _, after = rest.rpartition("}")
            if (value := numbers(after)) is not None:
                samples[name].append(Sample(known[labels], value))
    return samples
