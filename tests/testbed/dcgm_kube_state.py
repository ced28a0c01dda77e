"""What kube-state-metrics says of the pods and nodes of `dcgm.Exporter`, scraped with honor_labels."""

from collections import Counter, defaultdict

import numpy as np

from tests.testbed.histories import ALWAYS, EPOCH, Life, _as_stored

NAMESPACE, SERVICE = "gpu-operator", "nvidia-dcgm-exporter"
_TARGET = {"job": "kube-state-metrics", "instance": "10.0.0.2:8080", "service": "kube-state-metrics"}
_TARGET |= {"namespace": "monitoring", "pod": "kube-state-metrics-0", "container": "kube-state-metrics"}
_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


def slices_of(profile):
    return int(profile.partition("g")[0])


def kube_state_series(exporter, scraper):
    times = exporter.world._scrapes(scraper, Life(ALWAYS))[0]
    moments, spans = (EPOCH + times * 3600).round(3), defaultdict(list)
    for machine in exporter.world.machines:
        target = _TARGET | {"cluster": machine.cluster} | {name: each for name, each in scraper.labels if name != "job"}
        for name, own, span, value in (*_of_the_node(exporter, machine), *_of_the_holders(exporter, machine)):
            spans[name, tuple(_as_stored(own, target, True).items())].append((span, value))
    for (name, labels), parts in spans.items():
        values = np.full(len(times), np.nan)
        for span, value in parts:
            values[slice(*np.searchsorted(times, span))] = value
        if (there := ~np.isnan(values)).any():
            yield name, dict(labels), moments[there], values[there]


def _mig_resource(profile):
    return f"nvidia_com_mig_{profile.replace('.', '_')}"


def _of_the_node(exporter, machine):
    """A node that shares one card advertises replicas of each."""
    whole = [card for card in range(machine.cards) if machine.uuid(card) not in exporter.mig]
    replicas = round(1 / min((each.share for each in machine.holds if each.card in whole), default=1))
    capacity = Counter(
        _mig_resource(each) for card in range(machine.cards) for each in exporter.mig.get(machine.uuid(card), ())
    )
    capacity["nvidia_com_gpu"] = len(whole) * replicas
    for resource, count in capacity.items() if exporter.sharing != "dra" else ():
        labels = {"node": machine.node, "resource": resource, "unit": "integer"}
        yield "kube_node_status_capacity", labels, ALWAYS, count
        yield "kube_node_status_allocatable", labels, ALWAYS, count
    for life in exporter.lives_on(machine):
        name, address = exporter.pod_of(machine, life)
        pod = {"namespace": NAMESPACE, "pod": name, "uid": f"uid-{name}"}
        yield from _of_a_pod(pod, {"node": machine.node, "pod_ip": address}, "DaemonSet", SERVICE, life.span)


def _of_the_holders(exporter, machine):
    """Holds of one job and one span are one pod's, which asks for a device for each."""
    pods = defaultdict(list)
    for hold in machine.holds:
        pods[hold.namespace, hold.job, hold.span].append(hold)
    for (namespace, job, span), holds in pods.items():
        pod = {"namespace": namespace, "pod": f"{job}-0", "uid": f"uid-{job}"}
        yield from _of_a_pod(pod, {"node": machine.node}, "Job", job, span)
        yield "kube_job_owner", {"namespace": namespace, "job_name": job}, span, 1
        if exporter.pod_labels:
            labels = {"label_kueue_x_k8s_io_queue_name": holds[0].queue, "label_team": holds[0].team}
            yield "kube_pod_labels", pod | labels, span, 1
        asked = Counter(_resource_of(exporter.mig.get(machine.uuid(each.card), ()), each.share) for each in holds)
        for resource, count in asked.items() if exporter.sharing != "dra" else ():
            labels = pod | {"container": "main", "node": machine.node, "resource": resource, "unit": "integer"}
            yield "kube_pod_container_resource_requests", labels, span, count
            yield "kube_pod_container_resource_limits", labels, span, count


def _resource_of(profiles, share):
    fitting = (each for each in profiles if abs(slices_of(each) / 7 - share) < 0.01)
    return next(map(_mig_resource, fitting), "nvidia_com_gpu")


def _of_a_pod(pod, place, kind, owner, span):
    yield "kube_pod_info", pod | place | {"created_by_kind": kind, "created_by_name": owner}, span, 1
    yield "kube_pod_owner", pod | {"owner_kind": kind, "owner_name": owner, "owner_is_controller": "true"}, span, 1
    for phase in _PHASES:
        yield "kube_pod_status_phase", pod | {"phase": phase}, span, phase == "Running"
