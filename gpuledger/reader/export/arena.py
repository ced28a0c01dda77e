"""The metrics that the unmodified `arena top` asks Prometheus for.

Its job view takes the series that name a pod. Its node view takes all of a card's series and keeps the last, except
that it adds up the memory of those in `share` mode. So a card that its pods do not speak for has series of its own,
which name no pod and must come last in Prometheus's answer.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuledger.reader.accounting.books import CardAccount, ContainerAccount, Ledger
from gpuledger.reader.export.exporter import Labels, Samples

_DUTY, _USED, _TOTAL = "nvidia_gpu_duty_cycle", "nvidia_gpu_memory_used_bytes", "nvidia_gpu_memory_total_bytes"
HELP = {
    _DUTY: "Percent of the card's time that the pod was busy, over the last minute. With no pod_name, the whole card.",
    _USED: "GPU memory of the pod's processes. With no pod_name, the card's: in share mode, only the rest of it.",
    _TOTAL: "The card's memory.",
    "nvidia_gpu_num_devices": "Cards on the node.",
}
_NOTICEABLE = 0.01  # of a card's time or memory


class _PodOnCard(NamedTuple):
    labels: Labels
    busy: float | None
    memory: float | None


def _sum(values: list[float | None]) -> float | None:
    return None if None in values else sum(value or 0 for value in values)


def _percent(ratio: float | None) -> float | None:
    return None if ratio is None else ratio * 100


def _pod_on_card(of_card: Labels, namespace: str, pod: str, accounts: Sequence[ContainerAccount]) -> _PodOnCard:
    """Its containers together: of several series for a pod and a card, Arena keeps one."""
    names = ",".join(sorted({account.charge.holding.container.labels.container for account in accounts}))
    return _PodOnCard(
        {**of_card, "namespace_name": namespace, "pod_name": pod, "container_name": names},
        _sum([account.mean.value if account.charge.busy is not None else None for account in accounts]),
        _sum([account.charge.memory for account in accounts]),
    )


def _coming_after(pods: Sequence[_PodOnCard]) -> Labels:
    """Prometheus answers in the order of the labels, or in the order in which it first saw each series.

    Having no `container_name` sorts a series after the pods'. This label makes it a new one whenever a pod's is new.
    """
    series = sorted((*pod.labels.values(), pod.busy is None, pod.memory is None) for pod in pods)
    return {"with_pods": f"{zlib.crc32(ascii(series).encode()):08x}"}


def _beyond(whole: float | None, part: float | None, size: float | None) -> float | None:
    """The card's figure, unless its one pod's says the same."""
    return whole if whole is None or part is None or whole - part > _NOTICEABLE * (size or whole) else None


def _card_samples(
    account: CardAccount, node: str, by_pod: Mapping[tuple[str, str], Sequence[ContainerAccount]]
) -> Samples:
    card, is_shared = account.split.card, len(by_pod) > 1
    # Arena shows this label as the device index, and expects 0 to n - 1, which minor numbers need not be.
    labels = {"node_name": node, "uuid": card.uuid, "minor_number": str(card.index), "name": card.model}
    labels["allocate_mode"] = "share" if is_shared else "exclusive"
    pods = [_pod_on_card(labels, *key, accounts) for key, accounts in by_pod.items()]
    for pod in pods:
        yield _DUTY, pod.labels, _percent(pod.busy)
        yield _USED, pod.labels, pod.memory
        yield _TOTAL, pod.labels, card.memory_total
    busy = account.mean.value if account.split.busy is not None else None
    memory: float | None = card.memory_used
    if not pods:
        yield _TOTAL, labels, card.memory_total
    elif is_shared:
        memory = memory and max(memory - sum(pod.memory or 0 for pod in pods), 0)
    else:
        busy, memory = _beyond(busy, pods[0].busy, 1), _beyond(memory, pods[0].memory, card.memory_total)
    own = {**labels, **_coming_after(pods)} if pods else labels
    yield _DUTY, own, _percent(busy)
    yield _USED, own, memory


def arena_samples(ledger: Ledger, node: str) -> Samples:
    pods: dict[str, dict[tuple[str, str], list[ContainerAccount]]] = defaultdict(lambda: defaultdict(list))
    for (container, holding), account in ledger.containers.items():
        if account.is_live:
            pods[holding.gpu_uuid][container.namespace, container.pod].append(account)
    cards = [account for account in ledger.cards.values() if account.split.card.index is not None]
    yield "nvidia_gpu_num_devices", {"node_name": node}, len(cards) or None
    for each in cards:
        yield from _card_samples(each, node, pods[each.split.card.uuid])
