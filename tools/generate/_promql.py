"""Pieces of the dashboard's queries."""

import json
from collections.abc import Mapping


def chosen(variable: str) -> str:
    """For use between backticks. Between double quotes, Grafana would leave a value's own quotes unescaped."""
    return f"${{{variable}:regex}}"


def matcher(variable: str) -> str:
    return f"{variable}=~`{chosen(variable)}`"


def selector(name: str, *matchers: str) -> str:
    return f"{name}{{{','.join((matcher('cluster'), *matchers))}}}"


def labelled(vector: str, label: str, value: str, source: str = "", pattern: str = "") -> str:
    return f"label_replace({vector},{','.join(map(json.dumps, (label, value, source, pattern)))})"


def matching(vector: str, patterns: Mapping[str, str]) -> str:
    """What a selector does, for labels that a query has made."""
    joined = f'''label_join({vector},"chosen","\\t","{'","'.join(patterns)}")'''
    pattern = "\\t".join(patterns.values())
    return f'(label_replace({joined},"chosen","","chosen",`{pattern}`) and on(chosen) vector(1))'
