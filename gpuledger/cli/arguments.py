"""Flags as kubectl and Arena take them: also before a command, and as `-n=x` or `--details=true`."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# Go's words for them.
_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")


def _options(command: Any) -> Iterator[tuple[str, bool]]:
    """Each flag of the commands under this one, and whether it takes a value."""
    if hasattr(command, "commands"):
        for each in command.commands.values():
            yield from _options(each)
    else:
        yield from ((flag, not each.is_flag) for each in command.params for flag in each.opts if flag.startswith("-"))


def _first_flag(word: str) -> tuple[str, str]:
    """And what is joined to it."""
    cut = len(word.partition("=")[0]) if word.startswith("--") else 2
    return word[:cut], word[cut:]


def _take_flag(rest: deque[str], takes_value: Mapping[str, bool]) -> list[str]:
    flag, joined = _first_flag(word := rest.popleft())
    if takes_value[flag]:
        return [flag, joined.removeprefix("=")] if joined else [flag, rest.popleft()] if rest else [flag]
    if joined.startswith("="):
        value = joined[1:].lower()
        return [flag] if value in _TRUE else [] if value in _FALSE else [word]
    if not joined or f"-{joined[0]}" not in takes_value:
        return [word]
    rest.appendleft(f"-{joined}")  # -Ao json
    return [flag]


def commands_first(root: Any, arguments: Sequence[str]) -> list[str]:
    """What it does not know is left for the parser to refuse."""
    takes_value, command, rest = dict(_options(root)), root, deque(arguments)
    names: list[str] = []
    others: list[str] = []
    while rest and rest[0] != "--":
        if _first_flag(rest[0])[0] in takes_value:
            others += _take_flag(rest, takes_value)
        elif not hasattr(command, "commands"):
            others.append(rest.popleft())
        elif rest[0] in command.commands:
            names.append(rest.popleft())
            command = command.commands[names[-1]]
        else:
            return [*names, *rest]  # --help, --version or a mistake, to which flags make no difference
    return names if hasattr(command, "commands") and not rest else [*names, *others, *rest]
