"""`top job` in JSON, YAML and CSV: Arena's fields, with ours beside them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuledger.cli.render import formatting, receipts
from gpuledger.cli.render.formatting import NA
from gpuledger.cli.render.instances import Cards, JobInstance, card_index, instances_of
from gpuledger.cluster.pods import PodView
from gpuledger.sources.figures import Use, total
from gpuledger.views.jobs import JobRow

_MODEL_FIELDS = ("modelName", "modelVersion", "modelSource")
CSV_COLUMNS = (
    "namespace",
    "name",
    "status",
    "trainer",
    "duration",
    "requestGPUs",
    "allocatedGPUs",
    "reservedGPUs",
    "queue",
    "queueConfirmed",
    "user",
    "heldGPUs",
    "busyGPUs",
    "usedGPUMemory",
    "estimated",
    "partial",
    "source",
    "idleSeconds",
)


def _gpu_metrics(uses: Sequence[Use], cards: Cards) -> dict[str, object]:
    by_index = defaultdict(list)
    for use in uses:
        if (index := card_index(use, cards)) is not None:
            by_index[str(index)].append(use)
    metrics: dict[str, object] = {}
    for key, on_card in by_index.items():
        busy = total(use.busy for use in on_card)
        metrics[key] = {
            "gpuDutyCycle": formatting.rounded(busy and busy * 100, 1),
            "usedGPUMemory": formatting.whole(total(use.memory for use in on_card)),
            "totalGPUMemory": formatting.whole(cards[on_card[0].card].memory_total),
        }
    return metrics


def _pod_age(pod: PodView, now: float) -> float:
    """As in Arena: how long it has waited, and once it runs, how long it has run."""
    since = pod.created if pod.phase == "Pending" else pod.running_since or pod.started or pod.created
    return max((pod.finished or now) - since, 0) if since else 0


def _instance_data(instance: JobInstance, chief: PodView | None, cards: Cards, now: float) -> dict[str, object]:
    pod = instance.pod
    is_placed = pod is not None and pod.phase != "Pending"
    node = next((use["node"] for use in instance.uses), NA) if pod is None else pod.node if is_placed else NA
    return {
        "ip": pod.ip if pod else "",
        "status": pod.status if pod else "Running",
        "name": instance.name,
        "age": f"{_pod_age(pod, now) if pod else 0:.0f}s",
        "node": node,
        "nodeIP": pod.node_ip if pod and is_placed else NA,
        "chief": pod is not None and pod is chief,
        "requestGPUs": pod.devices if pod else None,
        "gpuMetrics": _gpu_metrics(instance.uses, cards),
        "creationTimestamp": int(pod.created or 0) if pod else 0,
        "role": pod.identity.role if pod else instance.uses[0]["role"],
        "containers": [formatting.use_data(use) for use in instance.uses],
    }


def summary(job: JobRow, now: float) -> dict[str, Any]:
    return {
        "uuid": job.uid,
        "name": job.name,
        "namespace": job.namespace,
        "duration": f"{job.duration(now) or 0:.0f}s",
        "status": job.status,
        "trainer": job.trainer,
        "priority": job.priority_class or NA,
        "requestGPUs": job.requested,
        "allocatedGPUs": job.allocated,
        "creationTimestamp": int(job.started or 0),
        "kind": job.kind,
        "scheduler": job.scheduler,
        "queue": job.queue,
        "queueConfirmed": bool(job.confirmed_queue),
        "user": job.user,
        "reservedGPUs": job.reserved,
        **formatting.figures_data(job.figures),
        **({"source": receipts.SOURCE} if job.is_from_receipt else formatting.source_data(job.figures.sources)),
        "idleSeconds": formatting.whole(job.idle_for),
    }


def job_data(job: JobRow, cards: Cards, now: float, for_yaml: bool) -> dict[str, object]:
    chief, labels = job.chief, job.described.job.meta.labels if job.described else {}
    return {
        **summary(job, now),
        "tensorboard": "",
        "chiefName": chief.meta.name if chief else "",
        "instances": [_instance_data(each, chief, cards, now) for each in instances_of(job, cards)],
        # Arena's YAML has these three in lower case.
        **{key.lower() if for_yaml else key: labels.get(key, "") for key in _MODEL_FIELDS},
        "queues": job.queues,
        **receipts.receipts_data(job),
    }


def use_rows(job: JobRow) -> Iterator[Mapping[str, object]]:
    """A pod with no figures has a row too, so that a sum of the rows shows what it lacks."""
    yield from map(formatting.use_data, job.uses)
    for pod in job.unseen:
        yield {"namespace": job.namespace, "pod": pod.meta.name, "job": job.name, "node": pod.node}
