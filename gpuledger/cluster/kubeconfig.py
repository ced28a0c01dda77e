"""Reading and merging kubeconfig files as kubectl does. An error names a place in a file, and quotes no value. Pure."""

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

import yaml

from gpuledger.errors import GpuledgerError
from gpuledger.workloads.objects import Json, mapping, sequence, text

SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_TEXTS = {
    "cluster": ("server", "proxy-url", "tls-server-name", "certificate-authority", "certificate-authority-data"),
    "user": (
        *("token", "tokenFile", "username", "password", "as", "as-uid"),
        *("client-certificate", "client-certificate-data", "client-key", "client-key-data"),
    ),
    "context": ("cluster", "user", "namespace"),
}


class NamedEntry(NamedTuple):
    file: str  # its relative paths start there
    body: Json


class Kubeconfig(NamedTuple):
    current_context: str
    sections: dict[str, dict[str, NamedEntry]]  # by name


def _parsed(content: bytes) -> object:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        source = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is neither UTF-8 nor UTF-16") from None
    try:
        return json.loads(source)  # which may be indented with tabs
    except (ValueError, RecursionError):
        pass
    try:
        return next(yaml.safe_load_all(source), None)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError("it is not valid YAML" + (f", at line {mark.line + 1}" if mark else "")) from None


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _checked(body: object, key: str, place: str) -> Json:
    if not isinstance(body, dict):
        raise ValueError(f"{place} must be a map; check its indentation")
    body = {name: value for name, value in body.items() if value not in (None, "")}
    for name in _TEXTS[key]:
        if not isinstance(body.get(name, ""), str):
            raise ValueError(f"{place}.{name} must be a string")
    extra = body.get("as-user-extra", {})
    if not isinstance(extra, dict) or not all(map(_are_texts, (body.get("as-groups", []), *extra.values()))):
        raise ValueError(f"{place}: as-groups, and each value of as-user-extra, must be a list of strings")
    return body


def _entries(document: Json, section: str) -> Iterator[tuple[str, Json]]:
    entries, key = document.get(section) or [], SECTIONS[section]
    if not isinstance(entries, list):
        raise ValueError(f"{section} must be a list; check its indentation")
    names = set()
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(name := entry.get("name") or "", str):
            raise ValueError(f"{section}[{index}] must be a map whose name is a string; check its indentation")
        if astray := [each for each in _TEXTS[key] if each in entry and each != key and not entry.get(key)]:
            raise ValueError(f"{section}[{index}].{astray[0]} belongs under `{key}:`; check its indentation")
        if name in names:
            raise ValueError(f"{section}[{index}] has the name of an earlier one")
        names.add(name)
        yield name, _checked(entry.get(key) or {}, key, f"{section}[{index}].{key}")


def merged(files: Iterable[tuple[str, bytes]]) -> Kubeconfig:
    """The first file to give a name, or the current context, wins."""
    current, sections = "", {section: dict[str, NamedEntry]() for section in SECTIONS}
    for file, content in files:
        try:
            if not isinstance(document := _parsed(content) or {}, dict):
                raise ValueError("it is not a kubeconfig")
            current = current or text(document, "current-context")
            for section, known in sections.items():
                for name, body in _entries(document, section):
                    known.setdefault(name, NamedEntry(file, body))
        except ValueError as error:
            raise GpuledgerError(f"cannot use {file}: {error}") from None
    return Kubeconfig(current, sections)


def impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    """The headers for the user's `as` fields."""
    headers = [(name, text(user, key)) for name, key in (("Impersonate-User", "as"), ("Impersonate-Uid", "as-uid"))]
    headers += [("Impersonate-Group", each) for each in sequence(user, "as-groups")]
    for key, values in mapping(user, "as-user-extra").items():
        headers += [(f"Impersonate-Extra-{quote(str(key), safe='')}", each) for each in values]
    given = tuple((name, value) for name, value in headers if value)
    if given and not text(user, "as"):
        raise GpuledgerError("the kubeconfig has as-groups, as-uid or as-user-extra, and no `as` to go with it")
    if not all(value.isprintable() for _, value in given):
        raise GpuledgerError("each of the kubeconfig's `as` fields must be one line")
    # A header is sent as Latin-1, and the API server reads it as UTF-8.
    return tuple((name, value.encode().decode("latin-1")) for name, value in given)
