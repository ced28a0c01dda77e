"""Giving each placeholder on the node the job of the pod that owns it. That pod may be on no node yet."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpuledger.cluster.errors import ApiError
from gpuledger.reader.holdings.background_lookups import BackgroundLookups
from gpuledger.reader.holdings.pods import Pod

ReadPod = Callable[[str, str], Pod | None]  # by namespace and name


class _Adoption(NamedTuple):
    listed: Pod
    owner: Pod
    adopted: Pod  # kept, since a pod that is another object is worked out anew


class PlaceholderOwners:
    def __init__(self, read_pod: ReadPod | None) -> None:
        self._read_pod = read_pod
        self._owners = BackgroundLookups(self._read_owner)
        self._adopted: dict[str, _Adoption] = {}

    @property
    def error(self) -> ApiError | None:
        return self._owners.error

    def _read_owner(self, key: tuple[str, str, str]) -> Pod | None:
        namespace, name, uid = key
        found = self._read_pod(namespace, name) if self._read_pod else None
        return found if found and found.meta.uid == uid else None

    def adopt(self, pods: Mapping[str, Pod]) -> dict[str, Pod]:
        """By UID. An owner that was once known stays so: it may be deleted before its placeholders are."""
        lacking = {uid: pod for uid, pod in pods.items() if pod.lacks_its_owner}
        keys = {uid: (pod.meta.namespace, *pod.meta.owning_pod[2:]) for uid, pod in lacking.items()}
        earlier, self._adopted = self._adopted, {}
        read = self._owners.collect(key for uid, key in keys.items() if uid not in earlier and key[2] not in pods)
        for uid, pod in lacking.items():
            known = earlier.get(uid)
            owner = known.owner if known else pods.get(pod.meta.owning_pod.uid) or read.get(keys[uid])
            if known and known.listed is pod:
                self._adopted[uid] = known
            elif owner and not owner.identity.is_placeholder and owner.meta.namespace == pod.meta.namespace:
                self._adopted[uid] = _Adoption(pod, owner, pod.standing_for(owner))
        return {**pods, **{uid: each.adopted for uid, each in self._adopted.items()}}
