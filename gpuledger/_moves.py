"""Where the names of earlier releases are now. This is loaded only when a program asks for one that has moved."""

import importlib
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gpuledger.metrics import Metric
from gpuledger.schema import ContainerLabels


class Move:
    """The modules that share what an old one had, and each old name that has a new one."""

    def __init__(self, *homes: str, **renamed: str) -> None:
        self.homes, self.renamed = homes, renamed


MOVES = {
    "gpuledger.usage": Move(),
    "gpuledger.workloads.frameworks": Move("gpuledger.workloads.owners"),
    "gpuledger.audit.suspicions": Move(
        "gpuledger.audit.rules", "gpuledger.audit.waste_rules", suspicions="history_queries"
    ),
    "gpuledger.audit.usage_rules": Move(
        "gpuledger.audit.parties",
        "gpuledger.audit.allocation_rules",
        "gpuledger.audit.sharing_rules",
        "gpuledger.audit.trespass_rules",
        "gpuledger.audit.waste_rules",
    ),
    "gpuledger.cli.audit_page": Move("gpuledger.cli.render.audit"),
    "gpuledger.cli.cells": Move("gpuledger.cli.render.formatting"),
    "gpuledger.cli.job_pages": Move(
        "gpuledger.cli.render.jobs", "gpuledger.cli.render.instances", Instance="JobInstance"
    ),
    "gpuledger.cli.machine_pages": Move(
        "gpuledger.cli.render.nodes", "gpuledger.cli.render.cards", "gpuledger.cli.render.queues"
    ),
    "gpuledger.cli.options": Move(
        "gpuledger.cli.flags", View="ViewFlags", Target="TargetFlags", Names="ConventionFlags"
    ),
    "gpuledger.cli.output": Move("gpuledger.cli.render.output"),
    "gpuledger.cli.report_html": Move("gpuledger.cli.render.report_html"),
    "gpuledger.cli.session": Move("gpuledger.sources.session", Metrics="FoundMetrics"),
    "gpuledger.cli.table": Move("gpuledger.cli.render.table"),
    "gpuledger.reader.allocations": Move("gpuledger.reader.holdings.allocations"),
    "gpuledger.reader.answers": Move("gpuledger.reader.holdings.background_lookups", Answers="BackgroundLookups"),
    "gpuledger.reader.arena": Move("gpuledger.reader.export.arena"),
    "gpuledger.reader.attribution": Move(
        "gpuledger.reader.accounting.attribution", "gpuledger.reader.accounting.charges"
    ),
    "gpuledger.reader.cgroups": Move("gpuledger.reader.processes.cgroups"),
    "gpuledger.reader.device_ids": Move("gpuledger.reader.holdings.device_ids", Inventory="CardIndex"),
    "gpuledger.reader.dra_holdings": Move("gpuledger.reader.holdings.dra", Use="ClaimUse"),
    "gpuledger.reader.energy": Move("gpuledger.reader.accounting.energy"),
    "gpuledger.reader.exposition": Move("gpuledger.reader.export.exposition"),
    "gpuledger.reader.kubelet": Move("gpuledger.reader.holdings.kubelet", Kubelet="KubeletSocket"),
    "gpuledger.reader.ledger": Move("gpuledger.reader.accounting.books"),
    "gpuledger.reader.metrics": Move("gpuledger.reader.export.exporter", Metrics="Exporter"),
    "gpuledger.reader.node_scene": Move("gpuledger.reader.holdings.node_ownership"),
    "gpuledger.reader.plugin_holdings": Move("gpuledger.reader.holdings.device_plugins"),
    "gpuledger.reader.podresources_pb2": Move("gpuledger.reader.holdings.podresources_pb2"),
    "gpuledger.reader.pods": Move("gpuledger.reader.holdings.pods"),
    "gpuledger.reader.procfs": Move("gpuledger.reader.processes.procfs"),
    "gpuledger.reader.reading": Move("gpuledger.reader.nvml.reading", Sample="ProcessSample"),
    "gpuledger.reader.rounds": Move("gpuledger.reader.loop"),
    "gpuledger.reader.samples": Move("gpuledger.reader.nvml.samples"),
    "gpuledger.reader.scene": Move("gpuledger.reader.holdings.ownership", "gpuledger.reader.processes.naming"),
    "gpuledger.reader.server": Move("gpuledger.reader.export.server"),
    "gpuledger.reader.survey": Move(
        "gpuledger.doctor.driver_facts", Survey="DriverFacts", CardSurvey="CardFacts", survey="driver_facts"
    ),
    "gpuledger.reader.watchdog": Move("gpuledger.reader.nvml.watchdog", Source="ReadingSource"),
    "gpuledger.usage.discovery": Move("gpuledger.sources.discovery"),
    "gpuledger.usage.doctor": Move(
        "gpuledger.doctor.readers",
        "gpuledger.wording",
        "gpuledger.cluster.listing",
        "gpuledger.doctor.checks",
        "gpuledger.doctor.admission",
        "gpuledger.doctor.store",
    ),
    "gpuledger.usage.explain": Move("gpuledger.explain.jobs"),
    "gpuledger.usage.figures": Move("gpuledger.sources.figures"),
    "gpuledger.usage.fit": Move("gpuledger.report.slices", "gpuledger.report.fit"),
    "gpuledger.usage.history": Move("gpuledger.ledger.counters", "gpuledger.sources.period", "gpuledger.units"),
    "gpuledger.usage.inventory": Move("gpuledger.cluster.listing", "gpuledger.cluster.inventory"),
    "gpuledger.usage.job_status": Move("gpuledger.cluster.job_status"),
    "gpuledger.usage.jobs": Move("gpuledger.views.jobs", "gpuledger.sources.figures"),
    "gpuledger.usage.machines": Move("gpuledger.views.nodes", "gpuledger.views.cards"),
    "gpuledger.usage.manifests": Move("gpuledger.workloads.manifests"),
    "gpuledger.usage.nodes": Move("gpuledger.cluster.nodes"),
    "gpuledger.usage.past": Move("gpuledger.sources.past_snapshots", suspicious_moments="moments_worth_a_look"),
    "gpuledger.usage.plugin_config": Move("gpuledger.cluster.plugin_config"),
    "gpuledger.usage.pods": Move("gpuledger.cluster.pods"),
    "gpuledger.usage.prometheus": Move("gpuledger.sources.prometheus", "gpuledger.sources.promql"),
    "gpuledger.usage.queues": Move("gpuledger.views.queues"),
    "gpuledger.usage.report": Move("gpuledger.report.build", "gpuledger.report.rows"),
    "gpuledger.usage.scrape": Move("gpuledger.sources.scrape", Target="ScrapeTarget"),
    "gpuledger.usage.snapshot": Move("gpuledger.sources.snapshot", "gpuledger.cluster.setup"),
    "webhook.asks": Move("webhook.request_cache"),
    # These modules are still there, and ask `moved_name` for what has left them.
    "gpuledger.schema": Move("gpuledger.metrics", __name__),
    "gpuledger.reader.node": Move("gpuledger.reader.holdings.pauses"),
}


def _helps(is_wanted: Callable[[Metric], bool]) -> dict[str, str]:
    return {str(metric): metric.declared.help for metric in Metric if is_wanted(metric)}


# Released tables that are now views of one declaration.
REQUEST_METRICS = _helps(lambda each: each.declared.labels == ContainerLabels._fields)
CONTAINER_METRICS = _helps(lambda each: each.family == "container" and each not in REQUEST_METRICS)
QUEUE_METRICS = _helps(lambda each: each.family == "queue")
CARD_METRICS = _helps(lambda each: each.family == "gpu" and not each.declared.node_only)
NODE_CARD_METRICS = _helps(lambda each: each.family == "gpu" and each.declared.node_only)
READER_METRICS = _helps(lambda each: each.family == "reader")


def home_of(old_module: str, name: str) -> tuple[ModuleType, str]:
    move = MOVES[old_module]
    new_name = move.renamed.get(name, name)
    for home in map(importlib.import_module, move.homes):
        if new_name in vars(home):
            return home, new_name
    raise AttributeError(f"module {old_module!r} has no attribute {name!r}")


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(*home_of(self.__name__, name))

    def __setattr__(self, name: str, value: object) -> None:
        """A changed constant must reach the code that reads it."""
        try:
            home, new_name = home_of(self.__name__, "" if name.startswith("__") else name)
        except AttributeError:
            super().__setattr__(name, value)
        else:
            setattr(home, new_name, value)

    def __dir__(self) -> list[str]:
        move = MOVES[self.__name__]
        return sorted({*move.renamed, *(name for home in move.homes for name in vars(importlib.import_module(home)))})


class _OldModuleLoader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It has no code of its own."""


def old_module(name: str) -> ModuleSpec | None:
    return ModuleSpec(name, _OldModuleLoader(), is_package=not MOVES[name].homes) if name in MOVES else None
