"""Small builders of Kubernetes objects."""

import uuid

from gpuledger.simulator.machine import Gpu

GPU = "nvidia.com/gpu"
IMAGE = "localhost/busybox:lab"
A, B, C, D = (
    "GPU-3f6c1a52-8d0e-4b7a-9c21-5e7d90a4b6f1",
    "GPU-b82e47d9-16c3-4f58-a0d4-c93f2e81770a",
    "GPU-cccccccc-16c3-4f58-a0d4-c93f2e81770a",
    "GPU-dddddddd-16c3-4f58-a0d4-c93f2e81770a",
)


def cards(count=2, **options):
    """Index and minor number are swapped in pairs, as in the captures: code that confuses them fails."""
    uuids = [A, B, C, D, *(f"GPU-{number:08x}-16c3-4f58-a0d4-c93f2e81770a" for number in range(4, count))]
    return [Gpu(uuids[index], index ^ 1, **options) for index in range(count)]


def container(name="main", gpus=0, *, limits=None, claims=(), load=None, seconds=3600, env=None, **more):
    """`load` is what it does on its cards in the lab: DUTY,GIB[;DUTY,GIB]."""
    amounts = ({GPU: str(gpus)} if gpus else {}) | (limits or {})
    resources = {"limits": amounts} if amounts else {}
    if claims:
        resources["claims"] = [dict(zip(("name", "request"), each.split("/"), strict=False)) for each in claims]
    variables = ({"SIMULATED_LOAD": load} if load else {}) | (env or {})
    return {
        "name": name,
        "image": IMAGE,
        "command": ["sleep", str(seconds)],
        "resources": resources,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        **more,
    }


def owner(api_version, kind, name, uid=None):
    uid = uid or str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{kind}/{name}"))
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}


def owner_of(obj):
    return owner(obj["apiVersion"], obj["kind"], obj["metadata"]["name"], obj["metadata"].get("uid"))


def obj(api_version, kind, name, *, namespace="team-a", labels=None, annotations=None, owned_by=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    metadata["ownerReferences"] = owned_by and [owned_by]
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **body}


def pod(name="train", *containers, namespace="team-a", labels=None, annotations=None, owned_by=None, **spec):
    spec = {"containers": list(containers) or [container(gpus=1)], "terminationGracePeriodSeconds": 0, **spec}
    return obj(
        "v1", "Pod", name, namespace=namespace, labels=labels, annotations=annotations, owned_by=owned_by, spec=spec
    )


def stored(obj, **status):
    """As the API server would hold it."""
    obj["metadata"].setdefault("uid", str(uuid.uuid4()))
    obj["status"] = {"phase": "Running"} | status if obj["kind"] == "Pod" else status
    return obj


def template(*containers, labels=None, **spec):
    return {"metadata": {"labels": labels or {}}, "spec": pod("", *containers, **spec)["spec"]}


def job(name, *containers, namespace="team-a", labels=None, pods=1, **spec):
    body = {"template": template(*containers, labels=labels, restartPolicy="Never", **spec), "backoffLimit": 0}
    body |= {"completions": pods, "parallelism": pods, "completionMode": "Indexed"}
    return obj("batch/v1", "Job", name, namespace=namespace, spec=body)


def deployment(name, *containers, namespace="team-a", kind="Deployment", replicas=1, **spec):
    labels = {"app": name}
    body = {"replicas": replicas, "selector": {"matchLabels": labels}}
    return obj(
        "apps/v1",
        kind,
        name,
        namespace=namespace,
        spec=body | {"template": template(*containers, labels=labels, **spec)},
    )


def kubeflow_job(kind, name, namespace="team-a", labels=None, **roles):
    """Each role is (replicas, GPUs of each)."""
    specs = {
        role: {"replicas": replicas, "template": template(container(gpus=gpus), labels=labels)}
        for role, (replicas, gpus) in roles.items()
    }
    key = f"{kind.removesuffix('Job').lower()}ReplicaSpecs"
    return obj("kubeflow.org/v1", kind, name, namespace=namespace, spec={key: specs})


def kubeflow_pod(parent, role, index, *containers, labels=None, **spec):
    """As the training operator makes it."""
    name, prefix = parent["metadata"]["name"], "training.kubeflow.org/"
    own = {"job-name": name, "operator-name": f"{parent['kind'].lower()}-controller", "replica-type": role}
    labels = {prefix + key: value for key, value in (own | {"replica-index": str(index)}).items()} | (labels or {})
    namespace = parent["metadata"]["namespace"]
    return pod(
        f"{name}-{role}-{index}", *containers, namespace=namespace, labels=labels, owned_by=owner_of(parent), **spec
    )


def device_request(name="gpu", device_class="gpu.nvidia.com", **more):
    return {"name": name, "exactly": {"deviceClassName": device_class, **more}}


def sharing_config(strategy, *requests):
    parameters = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": "GpuConfig", "sharing": {"strategy": strategy}}
    return {"requests": list(requests), "opaque": {"driver": "gpu.nvidia.com", "parameters": parameters}}


def claim(name, *requests, config=(), namespace="team-a", is_template=False):
    spec = {"devices": {"requests": list(requests) or [device_request()], "config": list(config)}}
    kind = "ResourceClaimTemplate" if is_template else "ResourceClaim"
    return obj("resource.k8s.io/v1", kind, name, namespace=namespace, spec={"spec": spec} if is_template else spec)


def claims_of(*claims):
    """`spec.resourceClaims`, each entry named as its claim or template."""
    keys = {"ResourceClaim": "resourceClaimName", "ResourceClaimTemplate": "resourceClaimTemplateName"}
    return [{"name": each["metadata"]["name"], keys[each["kind"]]: each["metadata"]["name"]} for each in claims]


def node(name, allocatable, **labels):
    return obj("v1", "Node", name, namespace="", labels=labels, status={"allocatable": allocatable})


def sharing_labels(replicas, strategy="time-slicing"):
    return {f"{GPU}.replicas": str(replicas), f"{GPU}.sharing-strategy": strategy if replicas > 1 else "none"}


def review(obj, username="system:serviceaccount:kube-system:job-controller", operation="CREATE"):
    group, _, version = obj["apiVersion"].rpartition("/")
    request = {
        "uid": "d1f2a3b4",
        "kind": {"group": group, "version": version, "kind": obj["kind"]},
        "namespace": "team-a",
        "operation": operation,
        "userInfo": {"username": username},
        "object": obj,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def ours(obj):
    """Our annotations, without their prefix."""
    annotations = obj["metadata"].get("annotations") or {}
    return {
        key.removeprefix("gpuledger.io/"): value
        for key, value in annotations.items()
        if key.startswith("gpuledger.io/")
    }
