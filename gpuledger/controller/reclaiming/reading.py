"""Reading jobs and pods straight from the API server. It only lists, which the audit's role allows already."""

from collections.abc import Iterator

from gpuledger.cluster.client import Client
from gpuledger.cluster.errors import ApiError
from gpuledger.controller.reclaiming.targets import ListedPod
from gpuledger.workloads.kinds import POD, Kind
from gpuledger.workloads.objects import FINISHED_PHASES, LAST_APPLIED, Json, Meta, Owner, mappings, text, timestamp

_UNFINISHED = ",".join(f"status.phase!={phase}" for phase in FINISHED_PHASES)


class DirectReader:
    def __init__(self, client: Client) -> None:
        self._client = client

    def _metadata(self, kind: Kind, namespace: str, fields: str = "") -> Iterator[Json]:
        for page in self._client.pages(kind, namespace, fields=fields, metadata_only=True):
            yield from mappings(page, "items")

    def find(self, kind: Kind, namespace: str, name: str) -> Json | None:
        try:
            found = self._client.list(kind, namespace, fields=f"metadata.name={name}")
            return next((each for each in found if text(each, "metadata", "name") == name), None)
        except ApiError as error:
            if error.not_found:
                return None
            raise

    def owners(self, kind: Kind, namespace: str) -> dict[str, Owner]:
        """Each object's controller, by its own UID."""
        try:
            return {text(each, "metadata", "uid"): Owner.of(each) for each in self._metadata(kind, namespace)}
        except ApiError as error:
            if error.not_found:
                return {}
            raise

    def unfinished_pods(self, namespace: str) -> list[ListedPod]:
        pods = []
        for each in self._metadata(POD, namespace, _UNFINISHED):
            (meta := Meta.of(each)).annotations.pop(LAST_APPLIED, None)
            pods.append(ListedPod(meta, timestamp(each, "metadata", "creationTimestamp") or 0.0))
        return pods
