"""Every place where an object speaks of an amount of GPUs, whether or not that is a request that counts. Pure."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpuledger.explain.spelling import nearest
from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.keys import Key
from gpuledger.workloads.objects import Json, mapping, text
from gpuledger.workloads.quantity import parse_quantity
from gpuledger.workloads.requests import KAI_FRACTION, KAI_MEMORY
from gpuledger.workloads.sharing import NO_GPU_WORDS, counts_devices, looks_like_gpu

Path = tuple[str | int, ...]

# These offer, limit or describe GPUs, and ask for none.
_KINDS_THAT_ASK_NOTHING = re.compile(
    r"(Quota|Queue|Cohort|LimitRange|Node|NodePool|NodeClaim|Provisioner|Flavor|PodGroup|Policy|Class|Slice|Rule"
    r"|Definition|Configuration|Namespace|Event)$"
)
_FIELDS_THAT_ASK_NOTHING = re.compile(
    r"(?i)selector|affinity|tolerations|taints|quota|capacity|allocatable|capability|guarantee|schema"
    r"|^(status|managedFields|hard|max|min|(min|max|total)Resources|env|rayStartParams|parameters|matchLabels)$"
)
_AMOUNTS = re.compile(r"(?i)limits?|requests?")
# A count under a plain name, as in `gpus: 2` or `numGPUs: 2`, and Spark's setting.
_PLAIN_COUNT = re.compile(
    r"(?i)(num[-_]?)?gpus?([-_]?(count|num|limit|per[-_]?\w+))?|spark\.(driver|executor)\.resource\.gpu\.amount"
)
_CLASS_FIELD = re.compile(r"(?i)dev\w*class\w*")
_PARAMETER = re.compile(r"\{\{|\$[({A-Za-z]")
# In text that we do not parse: a section's name, or a qualified name with an amount or a parameter.
_IN_TEXT = re.compile(
    r"(?<![\w./-])(?:(?P<section>(?i:limits?|requests?|max\w*|min\w*|guaranteed|hard|capacity|allocatable|\w*labels"
    r"""|\w*selector))[\\"']*\s*[:=.]|(?P<name>[\w.-]{1,253}/[\w.-]{1,63})[\\"']*\s*[:=]\s*[\\"']*(?=0*[1-9]|[{$<]))"""
)


class Mention(NamedTuple):
    path: Path  # its keys are those of the object itself, and so know their lines
    name: str
    value: object
    lines_down: int | None = None  # in a string: how far from its start
    overwritten_by: Key | None = None
    is_device_class: bool = False

    @property
    def key(self) -> str:
        return next(part for part in reversed(self.path) if isinstance(part, str))

    @property
    def is_in_text(self) -> bool:
        return self.lines_down is not None


def path_text(path: Path) -> str:
    parts = (f"[{part}]" if isinstance(part, int) or "." in part else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")


def is_parameter(value: object) -> bool:
    return isinstance(value, str) and _PARAMETER.search(value) is not None


def misspelt_fraction(annotation: str) -> str:
    return nearest(annotation, (KAI_FRACTION, KAI_MEMORY), 0.85)


@lru_cache(4096)
def _is_gpu(name: str, conventions: Conventions) -> bool:
    return counts_devices(name, conventions) or looks_like_gpu(name) or name.lower().startswith("nvidia.com/g")


@lru_cache(4096)
def _asks_nothing(field: str) -> bool:
    return _FIELDS_THAT_ASK_NOTHING.search(field) is not None


def _is_amount(parent: str, key: str, value: object, conventions: Conventions) -> bool:
    if isinstance(value, dict | list) or not _is_gpu(key, conventions) or (quantity := parse_quantity(value)) == 0:
        return False
    if _AMOUNTS.fullmatch(parent):
        return True
    if not quantity and not is_parameter(value):
        return False
    if key in (KAI_FRACTION, KAI_MEMORY) or (parent == "annotations" and misspelt_fraction(key)):
        return True
    if parent == "labels":
        return False
    if parent == "annotations":
        return counts_devices(key, conventions)
    return "/" in key or _PLAIN_COUNT.fullmatch(key) is not None


def _in_text(path: Path, content: str, conventions: Conventions) -> Iterator[Mention]:
    """`nvidia.com/gpu:1` with no space is text too, and has its section in the path."""
    section = next((part for part in reversed(path) if isinstance(part, str)), "")
    down = position = 0
    for found in _IN_TEXT.finditer(content):
        section = found["section"] or section
        if (name := found["name"]) and _AMOUNTS.fullmatch(section) and _is_gpu(name, conventions):
            down, position = down + content.count("\n", position, found.start()), found.start()
            yield Mention(path, name, content, down)


def _in_field(path: Path, parent: str, key: str, value: object, conventions: Conventions) -> Iterator[Mention]:
    here = (*path, key)
    if _is_amount(parent, key, value, conventions):
        yield Mention(here, key, value)
    elif isinstance(value, str) and _CLASS_FIELD.fullmatch(key):
        if not re.search(NO_GPU_WORDS, value.lower()):  # a class for GPUs can have any name
            yield Mention(here, value, value, is_device_class=True)
    elif _is_gpu(name := text(value, "name"), conventions) and mapping(value).get("quantity"):  # as Spark has it
        yield Mention(here, name, mapping(value)["quantity"])
    # Annotations hold copies of the object, and what a gang will need.
    elif parent != "annotations" and not _asks_nothing(key):
        yield from _within(here, key, value, conventions)


def _within(path: Path, parent: str, value: object, conventions: Conventions) -> Iterator[Mention]:
    if isinstance(value, str) and "/" in value:
        yield from _in_text(path, value, conventions)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _within((*path, index), parent, item, conventions)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(key, Key):
                for earlier, lost in key.replaced:
                    for mention in _in_field(path, parent, earlier, lost, conventions):
                        yield mention._replace(overwritten_by=key)
            yield from _in_field(path, parent, key, item, conventions)


def _repeats_a_limit(mention: Mention, places: set[Path]) -> bool:
    return mention.path[-2:-1] == ("requests",) and (*mention.path[:-2], "limits", mention.key) in places


def mentions(obj: Json, conventions: Conventions) -> list[Mention]:
    kind, found = text(obj, "kind"), list(_within((), "", obj, conventions))
    if _KINDS_THAT_ASK_NOTHING.search(kind):  # though a job may have run into it, for want of a `---`
        found = [each for each in found if "containers" in each.path and each.overwritten_by is not None]
    elif not kind and "apiVersion" not in obj:  # in a file of settings, `gpus: 2` may mean anything
        found = [each for each in found if "/" in each.name]
    places = {each.path for each in found if each.overwritten_by is None}
    return [each for each in found if not _repeats_a_limit(each, places)]
