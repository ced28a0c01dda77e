"""YAML and JSON as kubectl reads them, with keys that remember where they stand."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from gpuledger.workloads.objects import Json

_MERGE = "tag:yaml.org,2002:merge"
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|[{}]')


class Key(str):
    """One key in one place of a file. An alias gets keys of its own, so `id` tells two uses of an anchor apart."""

    __slots__ = ("line", "replaced")
    line: int
    replaced: tuple[tuple["Key", object], ...]  # the same key earlier in its map, with the value that it lost


def line_of_key(key: object, otherwise: int) -> int:
    return key.line if isinstance(key, Key) else otherwise


def _key(name: str, line: int) -> Key:
    key = Key(name)
    key.line, key.replaced = line, ()
    return key


def _last_wins(pairs: list[tuple[Key, object]]) -> Json:
    kept: dict[str, tuple[Key, object]] = {}
    for key, value in pairs:
        if earlier := kept.get(key):
            key.replaced, earlier[0].replaced = (*earlier[0].replaced, earlier), ()
        kept[key] = key, value
    return dict(kept.values())


def yaml_value(node: yaml.Node, loader: Any) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [yaml_value(item, loader) for item in node.value]
    if not isinstance(node, yaml.MappingNode):
        return loader.construct_document(node)
    pairs: list[tuple[Key, object]] = []
    merged: set[int] = set()
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="found unhashable key", problem_mark=key.start_mark)
        value = yaml_value(item, loader)
        if key.tag != _MERGE:
            pairs.append((_key(key.value, key.start_mark.line + 1), value))
            continue
        # Unlike PyYAML, kubectl lets a merge override the keys above it.
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise yaml.MarkedYAMLError(problem="only a map can be merged with <<", problem_mark=key.start_mark)
            merged.update(map(id, source))
            pairs += source.items()
    result = _last_wins(pairs)
    for key in result if merged else ():  # to override a merged key is what a merge is for
        if isinstance(key, Key):
            key.replaced = tuple(each for each in key.replaced if id(each[0]) not in merged)
    return result


def _key_lines(content: str) -> Iterator[list[int]]:
    """The lines of each JSON object's keys, in the order in which the objects close."""
    open_objects: list[list[int]] = []
    line, position = 1, 0
    for token in _JSON_TOKEN.finditer(content):
        if token[1]:
            line, position = line + content.count("\n", position, token.start()), token.start()
            open_objects[-1].append(line)
        elif token[0] == "{":
            open_objects.append([])
        elif token[0] == "}":
            yield open_objects.pop()


def json_decoder(content: str) -> json.JSONDecoder:
    """For this content alone, read once from its start."""
    lines = _key_lines(content)

    def build(pairs: list[tuple[str, object]]) -> Json:
        return _last_wins([(_key(name, line), value) for (name, value), line in zip(pairs, next(lines), strict=True)])

    return json.JSONDecoder(object_pairs_hook=build)


def fields_in(value: object) -> Iterator[tuple[str, object]]:
    """Every key at any depth, with its value, in the file's order."""
    if isinstance(value, list):
        for item in value:
            yield from fields_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key, item
            if isinstance(item, dict | list):
                yield from fields_in(item)
