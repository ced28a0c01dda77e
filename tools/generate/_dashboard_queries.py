"""The dashboard's queries. Each card and each holder is taken from the best source that has it, and from no other."""

from collections.abc import Callable

from gpuledger.cluster.queues import KINDS_WITH_QUEUES, ROOT, SCHEDULERS_WITH_QUEUES
from gpuledger.metrics import Metric
from gpuledger.schema import SERIES_LABELS, SIDECAR_PREFIX
from gpuledger.sources.choice import SourceKind
from gpuledger.workloads.frameworks import PLACEHOLDER
from tools.generate import _exporter_queries as exporter
from tools.generate._exporter_queries import DEVICE
from tools.generate._promql import labelled, matcher, selector

IDLE_MINUTES = 15
OF_NODES = ("node",)
OF_TENANTS = ("node", "namespace", "queue", "user", "job_name")
_OF_QUEUES = ("namespace", "queue")
OF_A_CARD = ("gpu_uuid",)
_POD = "cluster,namespace,pod"
_HOLDING = ",".join(("cluster", *SERIES_LABELS))
_ROW = "cluster,namespace,job_name,pod,user,queue,node"
_Variables = tuple[str, ...]


def _reader(metric: Metric, variables: _Variables = ()) -> str:
    return selector(metric.series, *map(matcher, variables))


def _sidecar(metric: Metric, variables: _Variables = ()) -> str:
    return selector(SIDECAR_PREFIX + metric, *map(matcher, variables))


def _unless_read(sidecars: str) -> str:
    return f"({sidecars} unless on(cluster,node) {_reader(Metric.CARD_INFO)})"


def _own(metric: Metric, variables: _Variables, form: Callable[[str], str] = str) -> str:
    readers, sidecars = form(_reader(metric, variables)), form(_sidecar(metric, variables))
    return f"max by({_HOLDING})({readers} or {_unless_read(sidecars)})"


def _exported(vector: str, metric: Metric, variables: _Variables) -> str:
    """For holders whose sidecar, if they have one, does not give that metric."""
    return exporter.as_chosen(f"{vector} unless on({_POD}) {_sidecar(metric)}", *variables)


def _with(figure: str) -> str:
    return f"{exporter.sole_holders()}*on({DEVICE}) group_left() ({figure})"


def _of_cards(metric: Metric, exported: str, variables: _Variables) -> str:
    """A sidecar on a MIG card sees only its own instance."""
    sidecars = _unless_read(_sidecar(metric, variables))
    divided = selector(SIDECAR_PREFIX + Metric.CARD_INFO, 'mig="true"')
    whole = f"{_reader(metric, variables)} or {sidecars} unless on(gpu_uuid) {divided}"
    parts = {Metric.CARD_MEAN_UTILIZATION: Metric.MEAN_UTILIZATION, Metric.CARD_MEMORY_USED: Metric.MEMORY_USED}
    rest = f"max by(gpu_uuid)({sidecars})"
    if metric in parts:
        instances = f"{_unless_read(_sidecar(parts[metric], variables))} and on(gpu_uuid) {divided}"
        rest = f"sum by(gpu_uuid)(max by({_HOLDING})({instances}))"
    return f"(max by(gpu_uuid)({whole}) or {exported} or {rest})"


def _exported_cards(vector: str, variables: _Variables) -> str:
    return f"max by(gpu_uuid)({exporter.as_chosen(exporter.devices(vector), *variables)})"


def _summed_by_card(devices: str) -> str:
    return f"sum by(gpu_uuid)(max by({DEVICE})({devices}))"


def cards(variables: _Variables = OF_NODES) -> str:
    return _of_cards(Metric.CARD_INFO, _exported_cards("", variables), variables)


def cards_busy(variables: _Variables = OF_NODES) -> str:
    devices = exporter.as_chosen(exporter.devices(exporter.parts_of_cards(exporter.busy())), *variables)
    return _of_cards(
        Metric.CARD_MEAN_UTILIZATION, _summed_by_card(exporter.in_cards(devices, is_held=False)), variables
    )


def cards_memory(variables: _Variables) -> str:
    devices = exporter.as_chosen(exporter.devices(exporter.memory()), *variables)
    whole = f"max by(gpu_uuid)({devices} and on(GPU_I_ID) vector(1))"
    return _of_cards(Metric.CARD_MEMORY_USED, f"{whole} or {_summed_by_card(devices)}", variables)


def power() -> str:
    return f"sum({_of_cards(Metric.CARD_POWER, _exported_cards(exporter.power(), OF_NODES), OF_NODES)})"


def _held_devices(holders: str) -> str:
    """One on which a sidecar's pod holds anything is left to the sidecars."""
    watched = f"({exporter.holders(only_if=_sidecar(Metric.HELD))} and on({_POD}) {_sidecar(Metric.HELD)})"
    devices = exporter.as_chosen(f"{holders} unless on({DEVICE}) {watched}", *OF_NODES)
    return f"max by({DEVICE})({exporter.in_cards(devices, is_held=True)})"


def all_held() -> str:
    """A reader that counts no holder knows that nothing is held. The exporter may only have failed to name one."""
    none = f"0*{_reader(Metric.CARD_HOLDERS, OF_NODES)}"
    return f"sum({_own(Metric.HELD, OF_NODES)} or {_held_devices(exporter.holders())} or {none})"


def not_split() -> str:
    return f"sum({_held_devices(f'{exporter.holders()} unless on({DEVICE}) {exporter.sole_holders()}')})"


def with_caveat(total: str) -> str:
    some_pods = labelled(f"group({_unless_read(_sidecar(Metric.READER_INFO, OF_NODES))})", "caveat", "at least")
    return f"{total}*on() group_left(caveat) ({some_pods} or on() {labelled('vector(1)', 'caveat', 'where known')})"


def attributed() -> str:
    return f"min({_reader(Metric.READER_ATTRIBUTED, OF_NODES)})"


def held(variables: _Variables = OF_TENANTS) -> str:
    exported = exporter.in_cards(_exported(exporter.sole_holders(), Metric.HELD, variables), is_held=True)
    return f"{_own(Metric.HELD, variables)} or {exported}"


def _exported_busy(variables: _Variables) -> str:
    return _exported(_with(exporter.by_device(exporter.busy())), Metric.MEAN_UTILIZATION, variables)


def busy(variables: _Variables = OF_TENANTS) -> str:
    return (
        f"{_own(Metric.MEAN_UTILIZATION, variables)} or {exporter.in_cards(_exported_busy(variables), is_held=False)}"
    )


def idle() -> str:
    """The counter also stands still while use is not known, so it counts only beside a busy figure."""
    rates = _own(Metric.IDLE_SECONDS, OF_TENANTS, lambda each: f"rate({each}[$__rate_interval])")
    exported = exporter.in_cards(f"clamp_min(1-{_exported_busy(OF_TENANTS)},0)", is_held=True)
    return f"{rates} and {_own(Metric.MEAN_UTILIZATION, OF_TENANTS)} or {exported}"


def memory(variables: _Variables = OF_TENANTS) -> str:
    exported = _exported(_with(exporter.by_device(exporter.memory())), Metric.MEMORY_USED, variables)
    return f"{_own(Metric.MEMORY_USED, variables)} or {exported}"


def _with_queue_scope(vector: str) -> str:
    """`scope` is the namespace and a slash, if the queue may be a LocalQueue."""
    scoped = labelled(vector, "scope", "$1/", "namespace", "(.+)")
    for label, pattern in (
        ("scheduler", "|".join(SCHEDULERS_WITH_QUEUES)),
        ("job_kind", "|".join(KINDS_WITH_QUEUES)),
        ("queue", f"{ROOT}[.].*"),
    ):
        scoped = labelled(scoped, "scope", "", label, pattern)
    return scoped


def _namesakes() -> str:
    """1 for each queue's name, with `namesakes` where several namespaces have it.

    A queue's counter outlives its pods by a day, so a line keeps its name between jobs.
    """
    forms = [
        _reader(Metric.QUEUE_HELD_SECONDS, _OF_QUEUES),
        *(form(Metric.INFO, _OF_QUEUES) for form in (_reader, _sidecar)),
    ]
    users = f"count by(queue)(group by(namespace,queue)({' or '.join(forms)}))"
    several = labelled(f"group by(queue)({users}>1)", "namesakes", "yes")
    return f"({several} or on(queue) group by(queue)({_reader(Metric.INFO)} or {_sidecar(Metric.INFO)} or vector(1)))"


def by_queue(holdings: str) -> str:
    sums = _with_queue_scope(f"sum by(namespace,queue,scheduler,job_kind)({holdings})")
    marked = f"{sums}*on(queue) group_left(namesakes) {_namesakes()}"
    named = f'label_join({marked},"all",";","namesakes","scope","namespace","queue")'
    named = labelled(named, "queue", "$1$2", "all", "yes;([^;]*);[^;]*;(.+)")
    return f"sum by(queue)({labelled(named, 'queue', '(namespace $1)', 'all', '[^;]*;[^;]*;([^;]*);')})"


def busy_part_of_jobs() -> str:
    used, job = _own(Metric.MEAN_UTILIZATION, OF_TENANTS), "by(cluster,namespace,job_name)"
    own = f"sum {job}({used})/(sum {job}({_own(Metric.HELD, OF_TENANTS)} and {used})>0)"
    return f"{own} or avg {job}({_exported_busy(OF_TENANTS)})"


def unattributed() -> str:
    return f"max({_reader(Metric.CARD_UNATTRIBUTED_UTILIZATION, OF_A_CARD)})"


def _long_idle() -> str:
    """A placeholder holds its card for others, and what a container uses without holding it is not its to free."""
    holders = _own(Metric.HELD, OF_TENANTS, lambda each: f'{each[:-1]},role!="{PLACEHOLDER}"}}')
    return f"({holders}>0 and {_own(Metric.IDLE_DURATION, OF_TENANTS)}>={IDLE_MINUTES * 60})"


def idle_holders() -> str:
    exported = _exported(exporter.idle_for(f"{IDLE_MINUTES}m"), Metric.IDLE_DURATION, OF_TENANTS)
    return f"sum by({_ROW})({_long_idle()} or {exporter.in_cards(exported, is_held=True)})"


def idle_durations() -> str:
    return f"min by({_ROW})({_own(Metric.IDLE_DURATION, OF_TENANTS)} and {_long_idle()})"


def sources() -> str:
    sidecars = f"group by(gpu_uuid)({_unless_read(_sidecar(Metric.CARD_INFO, OF_NODES))})"
    counts = {
        SourceKind.READER: f"count(group by(gpu_uuid)({_reader(Metric.CARD_INFO, OF_NODES)}))",
        SourceKind.SIDECAR: f"count({sidecars}) or 0*count({_unless_read(_sidecar(Metric.READER_INFO, OF_NODES))})",
        SourceKind.DCGM: f"count({_exported_cards('', OF_NODES)} unless {sidecars})",
    }
    more = {SourceKind.DCGM: " Here a pod is its own job, with no queue or user. Shared cards are only in totals."}
    return " or ".join(
        labelled(labelled(count, "source", kind.words), "limits", kind.cannot_know + more.get(kind, "") or "None.")
        for kind, count in counts.items()
    )


def choices(variable: str, *variables: str) -> str:
    """Ours over the dashboard's whole time. The exporter's are those at its end, since its series are many."""
    metric = Metric.CARD_INFO if variable in (*OF_NODES, *OF_A_CARD) else Metric.INFO
    own = (f"last_over_time({form(metric, variables)}[$__range])" for form in (_reader, _sidecar))
    exported = exporter.devices() if metric is Metric.CARD_INFO else exporter.holders()
    if variable == "job_name":
        exported = labelled(exported, "job_name", "$1", "pod", "(.*)")
    exported = exporter.as_chosen(exported, *variables) if variables else exported
    return f"query_result(group by({variable})({' or '.join((*own, exported))}))"
