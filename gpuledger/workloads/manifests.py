"""Kubernetes objects from files as people save them."""

import bisect
import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from gpuledger.errors import GpuledgerError
from gpuledger.workloads.keys import Key, fields_in, json_decoder, line_of_key, yaml_value
from gpuledger.workloads.objects import Json, text

MAX_BYTES = 64 * 1024 * 1024
_MAX_DEPTH = 100
_MAX_ALIASED_NODES = 200_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_HINTS = (
    (r"^ *\t", "YAML is indented with spaces, not tabs"),
    (r"\{\{", "render a Helm template first"),
    (r"^```", "remove the Markdown fence"),
    ("\xa0", "it has a no-break space, as text pasted from a web page does"),
)
_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class ManifestError(GpuledgerError):
    def __init__(self, name: str, line: int | None, cause: str) -> None:
        super().__init__(f"{name}{f':{line}' if line else ''}: {cause}")


class Document(NamedTuple):
    obj: Json
    line: int

    def line_of(self, key: str, value: object) -> int:
        """Where this very key stands, or else one like it with this value. 0 if there is none."""
        alike = [(each, item) for each, item in fields_in(self.obj) if each == key]
        found = [each for each, _ in alike if each is key] or [each for each, item in alike if item == value]
        return line_of_key(found[0], self.line) if found else 0


class Manifest(NamedTuple):
    name: str
    lines: list[str]
    documents: list[Document]

    def line_of(self, key: str, value: object, start: int) -> int:
        """Where a field of the object at line `start` stands."""
        position = bisect.bisect_right(self.documents, start, key=lambda document: document.line)
        return (position and self.documents[position - 1].line_of(key, value)) or start


class _Loader(_BaseLoader):  # type: ignore[misc]
    pass


# Kubernetes reads both as text.
for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", yaml.SafeLoader.construct_yaml_str)


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        decoded = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        # Names are ASCII, so an old code page can only spoil comments and values that are not read here.
        decoded = data.decode(encoding or "cp1252", errors="replace")
    # Files that were joined with `cat` keep a mark in the middle, and DOS ends a file with Ctrl-Z.
    return decoded.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _check_expansion(name: str, content: str) -> None:
    """Refuse an alias bomb or absurd nesting from the stream of events, before anything is built."""
    sizes: dict[str, tuple[int, int]] = {}  # nodes and depth behind each anchor
    stack: list[list[Any]] = [[None, 0, 0]]  # anchor, nodes, depth
    aliased = 0
    for event in yaml.parse(content, _BaseLoader):
        line = event.start_mark.line + 1 if event.start_mark else None
        anchor, size, depth = getattr(event, "anchor", None), 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append([anchor, 1, 0])
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == each[0] for each in stack):
                raise ManifestError(name, line, f"the alias *{anchor} refers to itself")
            (size, depth), anchor = sizes.get(anchor or "", (1, 0)), None
            if (aliased := aliased + size) > _MAX_ALIASED_NODES:
                raise ManifestError(name, line, f"its aliases expand to more than {_MAX_ALIASED_NODES:,} values")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size, depth = stack.pop()
            depth += 1
        if len(stack) + depth > _MAX_DEPTH:
            raise ManifestError(name, line, f"it is nested more than {_MAX_DEPTH} levels deep")
        if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent | yaml.CollectionEndEvent):
            if anchor:
                sizes[anchor] = size, depth
            stack[-1][1:] = stack[-1][1] + size, max(stack[-1][2], depth)


def _yaml_values(name: str, content: str) -> Iterator[tuple[object, int]]:
    line = None
    try:
        _check_expansion(name, content)
        loader = _Loader(content)
        while loader.check_node():
            node = loader.get_node()
            line = node.start_mark.line + 1
            yield yaml_value(node, loader), line
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else line
        shown = "\n".join(content.split("\n")[max((line or 1) - 2, 0) : line])
        hint = next((f"; {advice}" for sign, advice in _HINTS if re.search(sign, shown, re.MULTILINE)), "")
        raise ManifestError(name, line, f"{error.problem or error.context}{hint}") from error
    except yaml.reader.ReaderError as error:
        line = content.encode()[: error.position].count(b"\n") + 1
        raise ManifestError(name, line, "it has a control character, and may not be text") from error
    except (ValueError, LookupError, AttributeError) as error:  # from a scalar that contradicts its tag
        raise ManifestError(name, line, "a value does not fit its type") from error


def _check_depth(name: str, line: int, value: object) -> None:
    level = [value]
    for _ in range(_MAX_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in inside for item in items]
    if level:
        raise ManifestError(name, line, f"it is nested more than {_MAX_DEPTH} levels deep")


def _json_values(name: str, content: str) -> list[tuple[object, int]]:
    """One value, or several in a row, as `jq` and `kubectl get -w` print them."""
    decoder, values, line, position, space = json_decoder(content), [], 1, 0, re.compile(r"\s*")
    while (gap := space.match(content, position)) and (start := gap.end()) < len(content):
        line += content.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            raise ManifestError(name, error.lineno, f"not valid JSON: {error.msg}") from error
        except (RecursionError, ValueError) as error:
            raise ManifestError(name, line, "it is nested too deep, or a number is too long") from error
        if content.count("{", start, position) + content.count("[", start, position) > _MAX_DEPTH:
            _check_depth(name, line, value)
        values.append((value, line))
        line += content.count("\n", start, position)
    return values


def _objects(value: object, line: int, inherited: Json) -> Iterator[Document]:
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, line, inherited)
    elif isinstance(value, dict):
        line = line_of_key(next(iter(value), None), line) if not any(map(_is_repeated, value)) else line
        if not ((kind := text(value, "kind")).endswith("List") and "items" in value):
            yield Document(value | {key: item for key, item in inherited.items() if key not in value}, line)
            return
        if repeated := dict.fromkeys(filter(_is_repeated, value)):  # all that is left of an earlier List
            yield Document(repeated, line)
        # The API's own lists do not repeat the kind on each item.
        yield from _objects(
            value["items"], line, {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        )


def _is_repeated(key: str) -> bool:
    return isinstance(key, Key) and bool(key.replaced)


def parse_manifest(name: str, data: bytes) -> Manifest:
    if len(data) > MAX_BYTES:
        raise ManifestError(name, None, f"it is larger than {MAX_BYTES // 2**20} MiB")
    content = _decode(data)
    uncommented = re.sub(r"(?m)^[ \t]*//.*$", "", content)
    if re.match(r"\s*(\[|\{(?!\{))", uncommented):
        try:
            values = _json_values(name, uncommented)
        except ManifestError as as_json:
            try:  # YAML takes what people leave in JSON: comments, a last comma, single quotes
                values = list(_yaml_values(name, uncommented))
            except ManifestError:
                raise as_json from None
    else:
        values = list(_yaml_values(name, content))
    return Manifest(name, content.split("\n"), [each for value, line in values for each in _objects(value, line, {})])
