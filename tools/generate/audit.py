"""The chart's alerts, the manual's tables of rules, and the history queries, in which any change shows as a diff."""

import json
from collections.abc import Iterator
from textwrap import indent

from gpuledger.audit.declaration import Alert, NoHistory, Rule
from gpuledger.audit.findings import Thresholds
from gpuledger.audit.rules import RULES, history_queries
from gpuledger.audit.searches import ending_queries, episode_searches
from gpuledger.audit.support import Reach, Support
from gpuledger.audit.unread_requests import UNREAD_REQUEST
from gpuledger.cli.flags import AuditFlags
from gpuledger.sources.choice import SourceKind
from tools.generate import with_tables
from tools.generate._health_alerts import card_alerts, health_alerts
from tools.generate._sidecar_alerts import with_sidecars

_HEADER = """\
# Prometheus rules. The thresholds are the defaults of `gpuledger audit`, which gives the evidence and the cure.
# `make manifests` writes this file, from gpuledger/audit/ and tools/generate/.
groups:
"""
_REACHES = {
    Reach.FULLY: "Yes",
    Reach.FROM_THE_CLUSTER: "The present, with a kubeconfig",
    Reach.PARTLY: "In part",
    Reach.NOT_AT_ALL: "No",
}


def _entry(alert: Alert, rule: str = "") -> Iterator[str]:
    yield f"- alert: {alert.name}"
    yield "  expr: |"
    yield indent(with_sidecars(alert.name, alert.query(Thresholds())), "    ")
    if alert.lasting:
        yield f"  for: {alert.lasting}"
    yield f"  labels: {{severity: {alert.severity}{rule and f', rule: {rule}'}}}"
    yield "  annotations:"
    yield f"    summary: {json.dumps(alert.summary)}"


def _group(name: str, entries: list[Iterator[str]]) -> str:
    body = "".join(f"{line}\n" for entry in entries for line in entry)
    return f"  - name: {name}\n    rules:\n{indent(body, ' ' * 6)}"


def alerts() -> str:
    of_rules = [_entry(alert, name) for name, rule in RULES.items() for alert in rule.alerts]
    findings = _group("gpuledger-findings", [*of_rules, *map(_entry, [UNREAD_REQUEST, *card_alerts()])])
    return f"{_HEADER}{findings}\n{_group('gpuledger-health', [*map(_entry, health_alerts())])}"


def _rule_row(rule: Rule) -> str:
    flags = ", ".join(f"`--{each.replace('_', '-')}` {getattr(AuditFlags, each)}" for each in rule.thresholds)
    return f"| `{rule.name}` | {' or '.join(rule.severities)} | {rule.finds} | {flags} |".replace("|  |", "| |")


def _support_cell(support: Support) -> str:
    return f"{_REACHES[support.reach]}: {support.reason}" if support.reason else _REACHES[support.reach]


def _support_row(rule: Rule) -> str:
    cells = (_support_cell(rule.support(each)) for each in (SourceKind.SIDECAR, SourceKind.DCGM))
    return f"| `{rule.name}` | {' | '.join(cells)} |"


def _tables() -> dict[str, list[str]]:
    rules = sorted(RULES.values(), key=lambda rule: (rule.severities[0].rank, rule.name))
    return {
        "rules": list(map(_rule_row, rules)),
        "rules by source": [_support_row(rule) for rule in rules if rule.reads_metrics],
        "rules with no past": [
            f"| `{rule.name}` | {rule.history.reason} |" for rule in rules if isinstance(rule.history, NoHistory)
        ],
        "alerts": [
            f"| `{rule.name}` | `{alert.name}` | {alert.severity} | {alert.lasting or 'at once'} |"
            for rule in rules
            for alert in rule.alerts
        ],
    }


def _searches() -> Iterator[tuple[str, str]]:
    for search in episode_searches(RULES, Thresholds()):
        yield f"{search.rule}: its sieve", search.sieve
        yield f"{search.rule}: its figures, by {', '.join(search.scope)}", ", ".join(search.figures)
    for when, restarts_since in (("", None), (", after restarts", 0)):
        for name, query in ending_queries(RULES, Thresholds(), 600, restarts_since).items():
            yield f"{name}: its endings{when}", query


def history() -> str:
    return "".join(
        f"# {name}, by {', '.join(scope)}\n{expression}\n"
        for name, queries in history_queries(Thresholds()).items()
        for expression, scope in queries.items()
    ) + "".join(f"# {title}\n{' '.join(expression.split())}\n" for title, expression in _searches())


def files() -> dict[str, str]:
    return {
        "deploy/chart/files/alerts.yaml": alerts(),
        "docs/audit.md": with_tables("docs/audit.md", _tables()),
        "tests/unit/audit/history-queries.txt": history(),
    }
