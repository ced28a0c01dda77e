"""Rules about how the cluster is set up. They need no reader, and have no alerts: what they judge is in no metric."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuledger.audit.declaration import NoHistory, Rule
from gpuledger.audit.evidence import for_the_operator
from gpuledger.audit.findings import Observation, Severity, Subject, Thresholds, Wording
from gpuledger.cluster.nodes import NodeView
from gpuledger.cluster.setup import PluginConfig
from gpuledger.sources.figures import CardUse
from gpuledger.sources.snapshot import Snapshot
from gpuledger.workloads.annotations import COUNT_KEY
from gpuledger.workloads.objects import Json, mapping, mappings, text
from gpuledger.workloads.sharing import SHARED_SUFFIX, WHOLE_GPU

_STRATEGIES = {"timeSlicing": "time-slicing", "mps": "mps"}
_OPTIONS = ("renameByDefault", "failRequestsGreaterThanOne")
_HOMES = {
    "sharing": "the top level",
    **dict.fromkeys(_STRATEGIES, "sharing"),
    **dict.fromkeys(_OPTIONS, "sharing.timeSlicing"),
    "replicas": "sharing.timeSlicing.resources[]",
}
_RESTART = "restart the device plugin and GPU feature discovery on the node: they read the ConfigMap only at start"


def _misplaced(value: object, path: str = "") -> Iterator[str]:
    """The plugin ignores a key that it does not expect, without a word."""
    if isinstance(value, list):
        for item in value:
            yield from _misplaced(item, f"{path}[]")
    for key, item in mapping(value).items():
        here = path.replace("sharing.mps", "sharing.timeSlicing") or "the top level"
        if key in _HOMES and here != _HOMES[key] and (key != "mps" or isinstance(item, dict)):
            yield f"{key} is under {path or 'the top level'}, where it is ignored; it belongs under {_HOMES[key]}"
        elif path == "sharing" and key not in _STRATEGIES:
            yield f"sharing.{key} is ignored; the plugin knows {' and '.join(_STRATEGIES)}"
        else:
            yield from _misplaced(item, f"{path}.{key}".lstrip("."))


def _configured(content: Json) -> tuple[str, int, bool]:
    """The strategy, the replicas of a whole card, and whether they are renamed."""
    for key, strategy in _STRATEGIES.items():
        section = mapping(content, "sharing", key)
        for resource in mappings(section, "resources"):
            if text(resource, "name") in (WHOLE_GPU, "gpu") and isinstance(replicas := resource.get("replicas"), int):
                return strategy, replicas, section.get("renameByDefault") is True
    return "none", 1, False


def _effective_replicas(node: NodeView, cards: Iterable[CardUse]) -> float | None:
    slots = node.capacity.get(WHOLE_GPU, 0) + node.capacity.get(WHOLE_GPU + SHARED_SUFFIX, 0)
    counted = {card.replicas for card in cards if card.info.get("mig") == "false"}
    if len(counted - {None}) == 1:
        return max(filter(None, counted), default=None)
    has_mig = any(name.startswith("nvidia.com/mig-") for name in node.capacity)
    return slots / node.labelled_cards if slots and node.labelled_cards and not has_mig else None


def _disagreements(node: NodeView, config: PluginConfig | None, cards: Iterable[CardUse]) -> Iterator[tuple[str, str]]:
    if "hami.io/node-nvidia-register" in node.meta.annotations:  # HAMi's plugin, whose slots are not replicas
        return
    if config and config.error:
        fix = "correct the ConfigMap, or the node's nvidia.com/device-plugin.config label"
        yield Wording(config.error, topic="unreadable"), fix
        config = None
    for misplaced in _misplaced(config.content) if config else ():
        evidence = Wording(f"{config and config.source}: {misplaced}", topic=misplaced)
        yield evidence, "move the key, then restart the device plugin"
    label, effective = node.meta.label(f"{WHOLE_GPU}.replicas"), _effective_replicas(node, cards)
    replicas = {"effective": effective, "labelled": (int(label) or 1) if label.isdecimal() else None}
    if config and WHOLE_GPU in {name.removesuffix(SHARED_SUFFIX) for name in node.capacity}:
        strategy, configured, is_renamed = _configured(config.content)
        replicas = {"configured": configured} | replicas
        if len({each for each in replicas.values() if each}) == 1 and configured > 1:
            if is_renamed != (WHOLE_GPU + SHARED_SUFFIX in node.capacity):
                offered = ", ".join(node.capacity)
                setting = f"renameByDefault is {str(is_renamed).lower()} in {config.source}"
                yield Wording(f"{setting}, but the node offers {offered}", topic="name"), _RESTART
            if (labelled := node.meta.label(f"{WHOLE_GPU}.sharing-strategy")) not in ("", strategy):
                evidence = Wording(f"configured {strategy} in {config.source}, labelled {labelled}", topic="strategy")
                yield evidence, _RESTART
    known = {name: value for name, value in replicas.items() if value}
    if len(set(known.values())) > 1:
        figures = ", ".join(f"{name} {value:g}" for name, value in known.items())
        where = f" ({config.source})" if config else ""
        yield Wording(f"replicas per card: {figures}{where}", topic="replicas"), _RESTART


def config_drift(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    cards = defaultdict(list)
    for card in snapshot.cards:
        cards[card.node].append(card)
    for node in snapshot.nodes or ():
        for evidence, fix in _disagreements(node, snapshot.plugin_configs.get(node.name), cards[node.name]):
            yield Observation(Severity.WARNING, Subject(node.name), evidence, fix)


CONFIG_DRIFT = Rule(
    config_drift,
    needs="nodes",
    name="config-drift",
    severities=(Severity.WARNING,),
    finds="The device plugin's ConfigMap, the node's labels and the kubelet disagree. Or the ConfigMap has a key in "
    "the wrong place.",
    history=NoHistory("no metric records the plugin's ConfigMap or the node's labels"),
)


def missed_webhook(snapshot: Snapshot, limits: Thresholds) -> Iterator[Observation]:
    admission = snapshot.admission
    for pod in snapshot.pods or ():
        subject = Subject.of_pod(pod)
        recorded, asked = pod.meta.annotations.get(COUNT_KEY), pod.request.demand.devices
        if admission.was_missed_by(pod):
            fix = "run `gpuledger doctor`; its use is recorded all the same"
            if admission.is_installed is False:
                fix = for_the_operator("install gpuledger's webhook")
            elif admission.since and pod.created and pod.created < admission.since:
                fix = "none needed: it is older than the webhook, and its use is recorded all the same"
            yield Observation(
                Severity.INFO, subject, f"asks for {pod.devices} GPU(s) and has no annotations of ours", fix
            )
        elif admission.covers(pod) and asked and recorded not in (None, str(asked)):
            evidence = f"its annotation says {recorded:.20} GPU(s), its spec {asked}"
            fix = Wording("recreate it, and set protectAnnotations in the chart", "recreate it")
            yield Observation(Severity.WARNING, subject, evidence, fix)


MISSED_WEBHOOK = Rule(
    missed_webhook,
    needs="pods",
    name="missed-webhook",
    severities=(Severity.INFO, Severity.WARNING),
    finds="A GPU pod has none of our annotations. It is a warning if the pod's `gpu-count` differs from its spec.",
    history=NoHistory("no metric records a pod's annotations"),
)
