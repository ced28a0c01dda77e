"""Changing every selector of one of our own PromQL expressions. Pure."""

import re
from collections.abc import Callable

from gpuledger.schema import PREFIX

_STRING = r'"(?:[^"\\]|\\.)*"'
EXPORTER_PREFIXES = ("DCGM_FI_", "dcgm_")
_NAME = rf"(?:{'|'.join((PREFIX, *EXPORTER_PREFIXES, 'kube_'))})\w+|up\b"
# A label in a list such as `by (...)` may be spelt as a metric is.
_LABELS = r"\b(?:by|without|on|ignoring|group_left|group_right)\s*\([\w\s,]*\)"
_SELECTOR = re.compile(rf'{_STRING}|{_LABELS}|\b(?P<name>{_NAME})(?:\{{(?P<matchers>(?:{_STRING}|[^"}}])*)\}})?')


def _rewritten(expression: str, change: Callable[[re.Match[str]], str]) -> str:
    """A string may hold a user's text, and stays as it is."""
    return _SELECTOR.sub(lambda found: change(found) if found["name"] else found[0], expression)


def with_matcher(expression: str, matcher_for: Callable[[str], str]) -> str:
    """`matcher_for` is given each selector's metric."""

    def change(found: re.Match[str]) -> str:
        return f"{found['name']}{{{','.join(filter(None, (matcher_for(found['name']), found['matchers'])))}}}"

    return _rewritten(expression, change)


def later(expression: str, seconds: int) -> str:
    """What an expression with no range and no offset gives so much later."""
    return _rewritten(expression, lambda found: f"{found[0]} offset -{seconds}s")
