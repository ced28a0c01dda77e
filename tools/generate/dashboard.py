"""The Grafana dashboard."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from gpuledger.metrics import Metric
from gpuledger.schema import SIDECAR_PREFIX
from gpuledger.sources.dcgm.fields import SIGNS_OF_A_DEVICE
from tools.generate import _dashboard_queries as queries
from tools.generate._promql import matcher

_Json = dict[str, Any]
_STORE = {"type": "prometheus", "uid": "${datasource}"}
_WIDTH = 24
_POINTS = 100  # dcgm-exporter's labels are rewritten at each one
_STACKED = {"stacking": {"mode": "normal"}, "fillOpacity": 60}
_PARTIAL = "Pods that no source knows are left out, and so are the sharers of a card that only dcgm-exporter sees."
_CONTAINER, _CARD = "{{pod}}/{{container}} {{gpu_uuid}}", "the card"


def _values_of(label: str, names: list[str], *matchers: str) -> str:
    pattern = f'__name__=~"{"|".join(names)}"'
    return f"label_values({{{','.join((pattern, *matchers))}}}, {label})"


def _variable(name: str, title: str, query: str, *, is_one: bool = False) -> _Json:
    # A backtick would end the string in which a value is put.
    value = '/="([^`]+)"}/' if query.startswith("query_result") else "/^[^`]+$/"
    found = {"name": name, "label": title, "type": "query", "datasource": _STORE, "query": query, "regex": value}
    found |= {"refresh": 2, "sort": 1, "multi": not is_one, "includeAll": not is_one}
    # Unlike a list of the values, `.*` also matches a series that lacks the label.
    return found if is_one else found | {"allValue": ".*", "current": {"text": "All", "value": "$__all"}}


def _variables() -> list[_Json]:
    readers, holders = ([each.series, SIDECAR_PREFIX + each] for each in (Metric.READER_INFO, Metric.INFO))
    exported = [each.name for field in SIGNS_OF_A_DEVICE for each in field.spellings]
    of_tenants = (matcher("cluster"), matcher("namespace"))
    return [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        _variable("cluster", "Cluster", _values_of("cluster", readers + exported)),
        _variable("node", "Node", queries.choices("node")),
        _variable("namespace", "Namespace", queries.choices("namespace")),
        _variable("queue", "Queue", _values_of("queue", holders, *of_tenants)),
        _variable("user", "User", _values_of("user", holders, *of_tenants)),
        _variable("job_name", "Job", queries.choices("job_name", "namespace", "queue", "user")),
        _variable("gpu_uuid", "Card", queries.choices("gpu_uuid", "node"), is_one=True),
    ]


def _panel(kind: str, title: str, unit: str, targets: dict[str, str], about: str = "", **defaults: Any) -> _Json:
    """`targets` are queries by their legends."""
    when = {"timeseries": {}, "stat": {"instant": True}, "table": {"instant": True, "format": "table"}}[kind]
    return {
        "type": kind,
        "title": title,
        **({"description": about} if about else {}),
        "datasource": _STORE,
        "maxDataPoints": _POINTS,
        "fieldConfig": {"defaults": {"unit": unit, "min": 0, "noValue": "not known", **defaults}, "overrides": []},
        "targets": [
            {"refId": name, "expr": query, "legendFormat": legend, **when}
            for name, (legend, query) in zip("ABCDE", targets.items(), strict=False)
        ],
    }


def _overriding(panel: _Json, field: str, properties: _Json) -> _Json:
    changes = [{"id": name, "value": value} for name, value in properties.items()]
    panel["fieldConfig"]["overrides"].append({"matcher": {"id": "byName", "options": field}, "properties": changes})
    return panel


def _stat(title: str, query: str, legend: str = "", unit: str = "none", about: str = "") -> _Json:
    panel = _panel(
        "stat", title, unit, {legend: query}, about, decimals=1, color={"mode": "fixed", "fixedColor": "blue"}
    )
    return panel | {"options": {"textMode": "value_and_name" if legend else "value"}}


def _table(title: str, targets: dict[str, str], columns: dict[str, str], about: str = "") -> _Json:
    order = {name: position for position, name in enumerate(columns)}
    arranged = {"excludeByName": {"Time": True}, "indexByName": order, "renameByName": columns}
    steps = [{"id": "merge", "options": {}}] * (len(targets) > 1) + [{"id": "organize", "options": arranged}]
    return _panel("table", title, "none", targets, about) | {"transformations": steps}


def _sources() -> _Json:
    columns = {"source": "Source", "Value": "Cards", "limits": "What it cannot know"}
    about = "Each card's figures come from the first of these sources that has them, and from no other."
    panel = _table("Sources in use", {"": queries.sources()}, columns, about)
    _overriding(panel, "Source", {"custom.width": 220})
    _overriding(panel, "Cards", {"custom.width": 80})
    return _overriding(panel, "What it cannot know", {"custom.cellOptions": {"type": "auto", "wrapText": True}})


def _idle_holders() -> _Json:
    labels = {"namespace": "Namespace", "job_name": "Job", "pod": "Pod", "user": "User", "queue": "Queue"}
    columns = labels | {
        "Value #A": "Cards",
        "Value": "Cards",
        "Value #B": "Idle for",
        "node": "Node",
        "cluster": "Cluster",
    }
    about = f"From dcgm-exporter this is an estimate: none of its snapshots has shown work. {_PARTIAL}"
    title = f"Who has held cards idle for {queries.IDLE_MINUTES} minutes or more"
    panel = _table(title, {"cards": queries.idle_holders(), "seconds": queries.idle_durations()}, columns, about)
    _overriding(panel, "Cards", {"decimals": 2})
    return _overriding(panel, "Idle for", {"unit": "s"}) | {
        "options": {"sortBy": [{"displayName": "Cards", "desc": True}]}
    }


def _graph(title: str, unit: str, targets: dict[str, str], about: str = "", **defaults: Any) -> _Json:
    return _panel("timeseries", title, unit, targets, about, **defaults)


def _of_one_card(title: str, unit: str, holdings: str, card: str, **more: str) -> _Json:
    targets = {"{{namespace}}/{{pod}}/{{container}}": f"sum by(namespace,pod,container)({holdings})", **more}
    panel = _graph(title, unit, targets | {_CARD: f"sum({card})"}, _PARTIAL, custom=_STACKED)
    return _overriding(panel, _CARD, {"custom.stacking": {"mode": "none"}, "custom.fillOpacity": 0})


def _lines() -> Iterator[str | tuple[int, list[_Json]]]:
    """A row's title, or panels side by side with their height."""
    cards, held, busy = f"count({queries.cards()})", queries.all_held(), f"sum({queries.cards_busy()})"
    about = (
        "Cards that only dcgm-exporter sees, and that are shared or have just changed hands. No queue or job has them."
    )
    not_split = _stat("Held, and not split by holder", queries.not_split(), about=about)
    not_split["fieldConfig"]["defaults"]["noValue"] = "none seen"
    yield "Cluster (by cluster and node only)"
    yield 5, [_sources()]
    yield (
        4,
        [
            _stat("Cards seen", cards, about="Sidecars see only the cards that their pods have opened."),
            _stat("Cards' worth held", queries.with_caveat(held), "{{caveat}}"),
            not_split,
            _stat("Cards' worth busy", queries.with_caveat(busy), "{{caveat}}"),
            _stat(
                "Busy time attributed, worst node",
                queries.attributed(),
                "",
                "percentunit",
                "Only node readers know this.",
            ),
        ],
    )
    totals = {"seen": cards, "held": held, "busy": busy}
    totals["use not known"] = f"count({queries.cards()} unless {queries.cards_busy()})"
    yield 8, [_graph("Cards", "none", totals), _graph("Power", "watt", {"cards seen": queries.power()})]
    yield "Queues"
    in_cards = {"Held": queries.held(), "Busy": queries.busy(), "Held and idle": queries.idle()}
    yield (
        8,
        [
            _graph(f"{title}, in cards", "none", {"{{queue}}": queries.by_queue(query)}, _PARTIAL, custom=_STACKED)
            for title, query in in_cards.items()
        ],
    )
    yield "Jobs"
    yield 8, [_idle_holders()]
    lowest, each = f"bottomk(20,{queries.busy_part_of_jobs()})", "topk(64,sum by(namespace,pod,container,gpu_uuid)({}))"
    yield (
        8,
        [
            _graph(
                "Busy part of what is held, lowest 20", "percentunit", {"{{namespace}}/{{job_name}}": lowest}, _PARTIAL
            ),
            _graph(
                "Busy by container and card, top 64", "percentunit", {_CONTAINER: each.format(queries.busy())}, _PARTIAL
            ),
            _graph(
                "Memory by container and card, top 64", "bytes", {_CONTAINER: each.format(queries.memory())}, _PARTIAL
            ),
        ],
    )
    yield "One card's sharers"
    card, rest = queries.OF_A_CARD, {"(unattributed)": queries.unattributed()}
    yield (
        8,
        [
            _of_one_card("Busy", "percentunit", queries.busy(card), queries.cards_busy(card), **rest),
            _of_one_card("Memory", "bytes", queries.memory(card), queries.cards_memory(card)),
        ],
    )


def _panels() -> Iterator[_Json]:
    top = 0
    for line in _lines():
        height, panels = (1, [{"type": "row", "title": line}]) if isinstance(line, str) else line
        edges = pairwise(_WIDTH * position // len(panels) for position in range(len(panels) + 1))
        for panel, (left, right) in zip(panels, edges, strict=True):
            yield panel | {"gridPos": {"x": left, "y": top, "w": right - left, "h": height}}
        top += height


def dashboard() -> _Json:
    return {
        "uid": "gpuledger",
        "title": "gpuledger",
        "description": "`make manifests` writes this file, from tools/generate/dashboard.py.",
        "schemaVersion": 39,
        "tags": ["gpu"],
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "5m",
        "graphTooltip": 1,
        "templating": {"list": _variables()},
        "panels": [{"id": number, **panel} for number, panel in enumerate(_panels(), 1)],
    }


def files() -> dict[str, str]:
    return {"deploy/chart/files/dashboard.json": json.dumps(dashboard(), indent=2) + "\n"}
