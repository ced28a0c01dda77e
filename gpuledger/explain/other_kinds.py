"""Kinds that only `explain` reads. They need no rights in the cluster, so no `Framework` declares them. Pure."""

from collections.abc import Iterator

from gpuledger.workloads.frameworks import declared_kind
from gpuledger.workloads.frameworks.common import count_of, replicated
from gpuledger.workloads.frameworks.declaration import JobKind, Template
from gpuledger.workloads.frameworks.kubeflow import QUEUE_PATH, replica_specs
from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta, api_group, mapping, mappings, only, sequence, text
from gpuledger.workloads.sharing import looks_like_gpu

_KSERVE = "serving.kserve.io"
_RUNTIME = Kind(_KSERVE, "ServingRuntime", "servingruntimes", ("v1alpha1",))
_CLUSTER_RUNTIME = Kind(_KSERVE, "ClusterServingRuntime", "clusterservingruntimes", ("v1alpha1",))
_SCALES = "it scales with its load; the total is for the fewest replicas that serve"


def _rollout(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    if name := text(spec, "workloadRef", "name"):
        found = lookup.find(Kind("apps", "Deployment", "deployments"), meta.namespace, name)
        yield Template("", count_of(spec), mapping(found, "spec", "template") or None)
    else:
        yield from replicated(spec, meta, lookup)


def _knative(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    annotations = mapping(spec, "template", "metadata", "annotations")
    least = (count_of(annotations, f"autoscaling.knative.dev/{key}") for key in ("min-scale", "minScale"))
    yield Template("", max(1, *least), mapping(spec, "template"))


def _with_runtime(model: Json, namespace: str, lookup: Lookup) -> Json | None:
    """A model that asks for no GPU itself has those of the runtime that it names. None if that is not at hand."""
    name = text(model, "runtime")
    if not name or any(map(looks_like_gpu, mapping(model, "resources", "limits"))):
        return model
    runtime = lookup.find(_RUNTIME, namespace, name) or lookup.find(_CLUSTER_RUNTIME, "", name)
    return next(
        (each for each in mappings(runtime, "spec", "containers") if each.get("name") == "kserve-container"), None
    )


def _inference_service(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    for role in ("predictor", "transformer", "explainer"):
        if not (part := mapping(spec, role)):
            continue
        # The model server's container is inline, under `model` or a framework's name.
        servers = [
            each for each in part.values() if only(mapping(each), "resources", "storageUri", "modelFormat", "runtime")
        ]
        own = [each for each in servers if each is not part.get("workerSpec")]
        found = [_with_runtime(each, meta.namespace, lookup) for each in own]
        containers = [{"name": "kserve-container", **each} for each in found if each] + mappings(part, "containers")
        doubt = ""
        if None in found:
            doubt = f"the serving runtime of {role}, which may ask for GPUs, is not in the input"
        elif "workerSpec" in part:
            doubt = "KServe works out the pods of a workerSpec from its parallel sizes, and explain does not"
        pod = {"metadata": only(part, "labels", "annotations"), "spec": part | {"containers": containers}}
        yield Template(role, max(count_of(part, "minReplicas"), 1), pod, doubt=doubt)


def _clique_set(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    groups = mappings(spec, "template", "podCliqueScalingGroups")
    for clique in mappings(spec, "template", "cliques"):
        name = text(clique, "name")
        copies = next((count_of(group) for group in groups if name in sequence(group, "cliqueNames")), 1)
        pod = {"metadata": only(clique, "labels", "annotations"), "spec": mapping(clique, "spec", "podSpec")}
        yield Template(name, count_of(spec) * copies * count_of(mapping(clique, "spec")), pod)


def _on_a_schedule(name: str, group: str, version: str, runs: str, field: str) -> JobKind:
    inner = declared_kind(runs)

    def templates(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
        yield from inner.templates(mapping(spec, field), meta, lookup) if inner.templates else ()

    return inner._replace(
        name=name,
        api=_api(group, name, version),
        templates=templates,
        named_by=None,
        queue_path=(field, *inner.queue_path) if inner.queue_path else (),
        scheduler_path=(field, *inner.scheduler_path),
    )


def _api(group: str, name: str, version: str) -> Kind:
    return Kind(group, name, f"{name.lower()}s", (version,))


KINDS = (
    JobKind("ReplicationController", _api("", "ReplicationController", "v1"), replicated),
    JobKind("Rollout", _api("argoproj.io", "Rollout", "v1alpha1"), _rollout),
    JobKind("Service", _api("serving.knative.dev", "Service", "v1"), _knative, caveat=_SCALES),
    JobKind(
        "InferenceService",
        _api(_KSERVE, "InferenceService", "v1beta1"),
        _inference_service,
        adds_containers=True,
        caveat=_SCALES,
    ),
    JobKind("PodCliqueSet", _api("grove.io", "PodCliqueSet", "v1alpha1"), _clique_set),
    _on_a_schedule("CronWorkflow", "argoproj.io", "v1alpha1", "Workflow", "workflowSpec"),
    _on_a_schedule("ScheduledSparkApplication", "sparkoperator.k8s.io", "v1beta2", "SparkApplication", "template"),
)
_BY_API = {(kind.api.group, kind.api.name): kind for kind in KINDS if kind.api}


def other_kind(obj: Json) -> JobKind | None:
    return _BY_API.get((api_group(obj), text(obj, "kind")))


def kind_by_shape(obj: Json) -> JobKind | None:
    """A kind that we have not heard of, if its spec says in the usual way how many of which pod it wants."""
    name, spec = text(obj, "kind"), mapping(obj, "spec")
    caveat = f"{name} is not a known kind; it was read by its replica counts and pod templates"
    if any(key.endswith("ReplicaSpecs") for key in spec):
        return JobKind(name, None, replica_specs, queue_path=QUEUE_PATH, caveat=caveat)
    if isinstance(spec.get("replicas"), int) and mappings(spec, "template", "spec", "containers"):
        return JobKind(name, None, replicated, caveat=caveat)
    return None
