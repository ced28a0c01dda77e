"""Arena's own settings: a file of `key = value` lines. No message quotes it, since it can hold a token."""

import json
import os
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from gpuledger.errors import GpuledgerError

_USUAL_PATH = "~/.arena/config"
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_MEANT_AS_A_SETTING = re.compile(r"\W*(?:export\s+)?(namespace|prometheus_address|prometheus_token)\b", re.IGNORECASE)


class _Setting(NamedTuple):
    value: str = ""
    line: int = 0


def _is_url(address: str) -> bool:
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        is_whole = parts.hostname and parts.port != 0 and not parts.query and not parts.fragment
    except ValueError:
        return False
    return bool(is_whole) and parts.scheme in ("http", "https") and not re.search(r"""[\s"']""", address)


class ArenaConfig:
    """Nothing is read until it is asked for, so a bad file stops no command that does not depend on it."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    @cached_property
    def path(self) -> str:
        named = os.environ.get("ARENA_CONFIG", "")
        if named and not os.path.exists(named):
            self.note(f"ARENA_CONFIG names {named}, which does not exist; {_USUAL_PATH} is tried instead.")
        return named if os.path.exists(named) else os.path.expanduser(_USUAL_PATH)

    def _text(self) -> str:
        try:
            data = Path(self.path).read_bytes() if os.path.exists(self.path) else b""
        except OSError as error:
            raise GpuledgerError(f"cannot read Arena's settings in {self.path}: {error.strerror}") from error
        if "\0" in (content := data.decode(json.detect_encoding(data), "replace")):
            raise GpuledgerError(f"cannot read Arena's settings in {self.path}: it is not text")
        return content

    @cached_property
    def _settings(self) -> dict[str, _Setting]:
        """As in Arena, a key's last line counts, and a line that is no setting is passed over."""
        settings = {}
        for number, line in enumerate(self._text().splitlines(), 1):
            key, equals, value = (part.strip() for part in line.partition("="))
            if key.startswith("#") or not (meant := _MEANT_AS_A_SETTING.match(key)):
                continue
            if equals and key == meant[1].lower():
                settings[key] = _Setting(value, number)
            else:
                self.note(f"Line {number} of {self.path} is ignored: write it as {meant[1].lower()} = VALUE.")
        return settings

    def _value(self, key: str) -> str:
        return self._settings.get(key, _Setting()).value

    def _refused(self, key: str, wanted: str) -> GpuledgerError:
        where = f"{self.path}, line {self._settings[key].line}"
        return GpuledgerError(f"{where}: {key} must be {wanted}, with no quotes or comment")

    @property
    def namespace(self) -> str:
        if (name := self._value("namespace")) and not _NAMESPACE.fullmatch(name):
            raise self._refused("namespace", "one name of lower-case letters, digits and hyphens")
        return name

    @property
    def prometheus_address(self) -> str:
        if (address := self._value("prometheus_address")) and not _is_url(address):
            raise self._refused("prometheus_address", "an http or https URL")
        return address

    def token_for(self, address: str) -> str:
        """The file's token never goes to another address than the file's, if that names one."""
        if self._value("prometheus_address").rstrip("/") not in ("", address.rstrip("/")):
            return ""
        if not re.fullmatch(r"[!#-~]*", token := self._value("prometheus_token")):
            raise self._refused("prometheus_token", "one word of ASCII")
        return token
