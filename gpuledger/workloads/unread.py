"""Annotations that may ask a scheduler for a GPU. What they amount to is not known, unless they are KAI's."""

import re
from collections.abc import Mapping
from functools import lru_cache

from gpuledger.workloads.sharing import looks_like_gpu

# The chart's CEL takes these two as well. Most annotations that name a GPU describe one, and ask for none.
AMOUNT = "^[0.]*[1-9][0-9A-Za-z.%/ ]{0,11}$"
DESCRIBING_WORDS = (
    "(^|[^a-z])(index|indexes|idx|ids?|uuids?|minor|major|time|timestamp|timeout|interval|seconds|minutes|hours|port"
    "|version|revision|generation|driver|capability|type|model|product|policy|priority|weight|threshold|price|cost"
    "|budget|hash|checksum|enabled|present)($|[^a-z])"
    "|total|of.?job|per.?job"  # a whole job's count, which Arena for one writes on its pods with no GPU too
)
_AMOUNT, _DESCRIBING_WORDS = re.compile(AMOUNT), re.compile(DESCRIBING_WORDS)


@lru_cache(maxsize=256)
def _may_ask(key: str) -> bool:
    return looks_like_gpu(key) and _DESCRIBING_WORDS.search(key.lower()) is None


def asking_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    """Those whose key looks like a GPU, and whose value like an amount."""
    return {key: value for key, value in annotations.items() if _AMOUNT.fullmatch(value) and _may_ask(key)}
