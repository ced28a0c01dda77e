"""YuniKorn's REST API: the queue that an application really runs in, and each queue's limits."""

from collections.abc import Iterator
from urllib.parse import quote

import orjson

from gpuledger.cluster.applications import Application
from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import Fetcher
from gpuledger.cluster.queues import QueueLimits, QueueRoom
from gpuledger.workloads.objects import Json, mapping, mappings, text

_PARTITION = "/ws/v1/partition/default"


class YuniKorn:
    def __init__(self, service: Fetcher, timeout: float = 5) -> None:
        self._service, self._timeout = service, timeout
        self.name = service.name

    def _get(self, path: str) -> object:
        try:
            return orjson.loads(self._service.fetch(_PARTITION + path, timeout=self._timeout))
        except orjson.JSONDecodeError as error:
            raise ApiError(f"{self.name} does not answer as YuniKorn's REST API (port 9080) does") from error

    def queue_of(self, application_id: str) -> str | None:
        """None for an application that YuniKorn does not know."""
        if application_id in (".", ".."):
            return None
        try:
            return text(self._get(f"/application/{quote(application_id, safe='')}"), "queueName") or None
        except ApiError as error:
            if error.not_found:
                return None
            raise

    def applications(self, state: str) -> list[Application]:
        """Those that are `active`, `completed` or `rejected`."""
        return list(map(Application.of, mappings(self._get(f"/applications/{state}"))))

    def active_queues(self) -> dict[str, str]:
        """The queue of every live application, by application id."""
        return {each.id: each.queue for each in self.applications("active")}

    def queues(self) -> list[QueueLimits]:
        return [
            QueueLimits(text(each, "queuename"), mapping(each, "guaranteedResource"), mapping(each, "maxResource"))
            for each in _flatten(mapping(self._get("/queues")))
        ]

    def queue_rooms(self) -> list[QueueRoom]:
        return [
            QueueRoom(text(each, "queuename"), mapping(each, "maxResource"), mapping(each, "allocatedResource"))
            for each in _flatten(mapping(self._get("/queues")))
        ]


def _flatten(queue: Json) -> Iterator[Json]:
    yield queue
    for child in mappings(queue, "children"):
        yield from _flatten(child)
