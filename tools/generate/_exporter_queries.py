"""dcgm-exporter's series in PromQL, under our labels and in our units, for the dashboard.

They follow gpuledger/sources/dcgm as far as one query can. Cards that a node reader has are left out.
A label that may be absent is written only by a pattern that matches: VictoriaMetrics can otherwise leave a stray value.
"""

from collections.abc import Iterable, Mapping

from gpuledger.metrics import Metric
from gpuledger.sources.dcgm.fields import AMBIGUOUS, SIGNS_OF_A_DEVICE, VIDEO_FIELDS, Field, Spelling
from gpuledger.sources.dcgm.labels import UUID_LABELS
from gpuledger.sources.dcgm.sharing import AT_WORK
from gpuledger.workloads.sharing import DOUBLE_MEMORY, MIG_SLICES, mig_fraction, mig_share
from tools.generate._promql import chosen, labelled, matching, selector

DEVICE = "gpu_uuid,GPU_I_ID"
_KIND = "cluster,node,GPU_I_PROFILE,modelName"
_HOLDER = "pod,namespace,container"
_STORED_DEVICE = ",".join((*UUID_LABELS, "gpu", "GPU_I_ID"))
_RECENT = "5m"  # a device with two holders in this time is shared, or is changing hands
# Each of our labels is the first of these that a series has.
_SPELT = {
    "pod": ("exported_exported_pod", "exported_pod", "pod_name", "pod"),
    "namespace": ("exported_exported_namespace", "exported_namespace", "pod_namespace", "namespace"),
    "container": ("exported_exported_container", "exported_container", "container_name", "container"),
    "node": ("node", "kubernetes_node", "Hostname", "hostname", "instance"),
    "gpu_uuid": UUID_LABELS,
}
_OWN_POD = "[^;]*(?:dcgm[^;]*exporter|gpu-metrics-exporter)"


def _listed(*more: str, over: str = "", offset: str = "") -> str:
    """By release, so that a store's series pass through few `or`s."""

    def of(spelling: Spelling) -> str:
        stored = selector(spelling.name, *more) + (offset and f" offset {offset}")
        return f"last_over_time({stored}[{over}])" if over else stored

    releases = zip(*(field.spellings for field in SIGNS_OF_A_DEVICE), strict=True)
    return " or ".join(f"({' or '.join(map(of, spellings))})" for spellings in releases)


def _reading(field: Field, *more: str, peak_of: str = "") -> str:
    forms = []
    for name, scale in field.spellings:
        stored = selector(name, *more)
        value = f"max_over_time({stored}[{peak_of}])" if peak_of else stored
        if name == AMBIGUOUS:
            forms.append(f"{value}/100 and on(job,instance) max_over_time({stored}[1h])>{field.limit:g}")
        forms.append(value if scale == 1 else f"{value}*{scale:.10g}")
    return f"({' or '.join(forms)})<={field.limit:g}"


def _with_our_labels(vector: str, *wanted: str) -> str:
    """The stored labels are joined into one first, so that no two series become alike as theirs are replaced."""
    stored = [*(name for label in wanted for name in _SPELT[label]), *UUID_LABELS, "cluster", "instance", "gpu"]
    kept = ",".join(dict.fromkeys((*stored, *_KIND.split(","), "GPU_I_ID", "job", "vgpu")))
    vector = f"max by({kept})({vector})"  # fewer labels are quicker to rewrite
    vector, skipped = f'''label_join({vector},"stored",";","{'","'.join(stored)}")''', 0
    if wanted[0] == "pod":  # only its last spelling can be the target's
        vector = labelled(vector, "stored", ";;;$1", "stored", f";;;{_OWN_POD}[^;]*(.*)")
    for label in wanted:
        pattern = f"(?:[^;]*;){{{skipped}}};{{0,{len(_SPELT[label]) - 1}}}([^;]*).*"
        vector, skipped = labelled(vector, label, "$1", "stored", pattern), skipped + len(_SPELT[label])
    # Where the scrape drops the UUID, the target and the card's index stand for it.
    return labelled(vector, "gpu_uuid", "$1/$2/$3", "stored", ".*;;;([^;]*);([^;]*);([^;]+)")


def _unless_read(vector: str) -> str:
    cards = selector(Metric.CARD_INFO.series)
    return f"{vector} unless on(gpu_uuid) {cards} unless on(cluster,node) {cards}"


def devices(vector: str = "") -> str:
    """One series for each card or MIG instance, however many holders and scrapes repeat it."""
    ours = _with_our_labels(vector or _listed(), "node", "gpu_uuid")
    return f"{'max' if vector else 'group'} by({DEVICE},{_KIND})({_unless_read(ours)})"


def _holders(listed: str, *more: str) -> str:
    """A free card has the exporter's own pod, which is known by its target's `up`, or else by its name."""
    ours = _with_our_labels(listed, *_HOLDER.split(","), *more, "gpu_uuid")
    own = selector("up", 'pod!=""')
    return f"{ours} unless on(pod) vector(1) unless on(cluster,job,instance,pod) {own}"


def holders(only_if: str = "") -> str:
    """Rewriting labels is what takes the time. `only_if` is a query without whose series none of that is needed."""
    listed = f"({_listed()}) and on() {only_if}" if only_if else _listed()
    return f"group by({DEVICE},{_KIND},{_HOLDER},vgpu)({_unless_read(_holders(listed, 'node'))})"


def _crowded() -> str:
    """Devices that had several holders lately. Most have one series, and are passed over at once."""
    recent = _listed(over=_RECENT)
    several = f"({recent}) and on({_STORED_DEVICE}) count by({_STORED_DEVICE})({recent})>1"
    return f"count by({DEVICE})(group by({DEVICE},{_HOLDER})({_holders(several)}))>1"


def _sliced_nodes() -> str:
    """They offer more GPUs than they have."""
    capacity = selector("kube_node_status_capacity", 'resource=~"nvidia_com_(gpu|gpu_shared|mig_.*)"')
    offered = f"sum by(cluster,node)(max by(cluster,node,resource)({capacity}))"
    target = ",".join(("cluster", "job", *_SPELT["node"]))
    listed = f"count by({target})(group by({target},{_STORED_DEVICE})({_listed()}))"
    return f"{offered}>max by(cluster,node)({_with_our_labels(listed, 'node')})"


def sole_holders() -> str:
    """Of a whole card or MIG instance. Without its flag for virtual GPUs the exporter names one sharer at a time."""
    alone = f"{holders()} and on(vgpu) vector(1) unless on({DEVICE}) {_crowded()}"
    return f"topk by({DEVICE})(1,{alone} unless on(cluster,node) {_sliced_nodes()})"


def by_device(vector: str) -> str:
    return f"max by({DEVICE})({_with_our_labels(vector, 'gpu_uuid')})"


def busy(peak_of: str = "") -> str:
    """The part of its own time. A MIG instance has only the profiling figure."""
    snapshot = _reading(Field.UTILIZATION, 'GPU_I_ID=""', peak_of=peak_of)
    return f"{snapshot} or on({','.join(UUID_LABELS)},instance,gpu,GPU_I_ID) {_reading(Field.ENGINE, peak_of=peak_of)}"


def memory() -> str:
    return _reading(Field.MEMORY_USED)


def power() -> str:
    return _reading(Field.POWER)


def parts_of_cards(vector: str) -> str:
    """Without what is listed for a MIG card as a whole, which is 0, one instance's figure, or their sum."""
    card, instances = _STORED_DEVICE.removesuffix(",GPU_I_ID"), _listed('GPU_I_ID!=""')
    return f"({vector}) unless on({_STORED_DEVICE}) group by({card})({instances})"


def idle_for(window: str) -> str:
    """Holders of a device on which no snapshot of that time has shown work."""
    video = " or ".join(f"{_reading(each, peak_of=window)}>={AT_WORK}" for each in VIDEO_FIELDS)
    at_rest = by_device(f"{video} or {busy(window)}")
    earlier = _holders(_listed(offset=window))
    return f"{sole_holders()} and on({DEVICE}) {at_rest}<{AT_WORK} and on({DEVICE},{_HOLDER}) ({earlier})"


def _constants(values: Mapping[str, float | None]) -> str:
    return " or ".join(labelled(f"vector({value:.6g})", "size", size) for size, value in values.items())


def _sizes(is_held: bool) -> Iterable[tuple[str, str, Mapping[str, float | None]]]:
    """A pattern of `PROFILE;MODEL`, what to call the sizes that it matches, and each one's part of a card."""
    for models, slices in MIG_SLICES.items():
        sizes = {f"{each}/{slices}": each / slices for each in (1, 2, 4) if each <= slices}
        yield f"([0-9]+)g.*;.*(?i:{models.pattern}).*", f"$1/{slices}", sizes
    if is_held:
        doubles = "|".join(f"{size}gb[^;]*;.*(?:{models})" for size, models in DOUBLE_MEMORY.items())
        yield f"1g.(?:{doubles.replace('(?:)', '')}).*", "double", {"double": 2 / 8}
    part_of = mig_share if is_held else mig_fraction
    yield "([0-9]+)g.*", "$1", {str(slices): part_of(f"{slices}g.0gb", "") for slices in (1, 2, 3, 4, 7)}
    yield ";.*", "whole", {"whole": 1}


def in_cards(vector: str, *, is_held: bool) -> str:
    """A device's figure, times the device's part of its card. Sizes are text, so a table gives their numbers."""
    vector, parts = f'label_join({vector},"size",";","GPU_I_PROFILE","modelName")', dict[str, float | None]()
    for pattern, size, sizes in _sizes(is_held):
        vector = labelled(vector, "size", size, "size", pattern)
        parts.update(sizes)
    return f"({vector}*on(size) group_left() ({_constants(parts)}))"


def as_chosen(vector: str, *variables: str) -> str:
    """The pod stands for the job, and there is no queue and no user."""
    if "job_name" in variables:
        vector = labelled(vector, "job_name", "$1", "pod", "(.*)")
    return matching(vector, {each: chosen(each) for each in variables})
