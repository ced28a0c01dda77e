"""Notices as Events on the job, where `kubectl describe` shows them."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from gpuledger.cluster.errors import ApiError
from gpuledger.controller.look import JobLook
from gpuledger.controller.model import rfc3339
from gpuledger.controller.telling.destinations import NoticeDestination
from gpuledger.controller.telling.messages import one_line, undo_text
from gpuledger.controller.telling.state import Notice
from gpuledger.controller.usage import OF_A_NODE, Usage, UsageKey
from gpuledger.controller.writes import Writes
from gpuledger.workloads.kinds import EVENT, GPU_USAGE, NODE, POD, Kind
from gpuledger.workloads.objects import Json, text
from gpuledger.workloads.owners import kind_name

_COMPONENT = "gpuledger-controller"
_LONGEST_MESSAGE = 1024  # bytes
_ALREADY_THERE = 409


class Involved(NamedTuple):
    """`kubectl describe` finds an object's Events by its kind, name and UID."""

    kind: Kind
    name: str
    uid: str = ""
    pod_uids: Mapping[str, str] = {}  # where the job is not one object, so that a finding's own pod gets its Event


def involved_in(usage: Usage, job: JobLook) -> Involved:
    row = job.row
    if usage.job.kind == OF_A_NODE:
        return Involved(NODE, usage.job.name, usage.job.name)  # the kubelet also gives the name as the UID
    if row and row.described and (read_as := row.described.job.read_as) and read_as.api:
        return Involved(read_as.api, row.described.job.meta.name, row.described.job.meta.uid)
    pods = row.pods if row else []
    for owner in (pod.meta.owner for pod in pods):
        if (kind_name(owner), owner.name) == (usage.job.kind, usage.job.name):
            return Involved(Kind(owner.group, owner.kind, ""), owner.name, owner.uid)
    uids = {use["pod"]: use["pod_uid"] for use in (*job.uses, *(row.uses if row else ()))}
    uids |= {pod.meta.name: pod.meta.uid for pod in pods}
    if name := row.chief.meta.name if row and row.chief else next(iter(uids), ""):
        return Involved(POD, name, uids[name], uids)
    return Involved(GPU_USAGE, usage.name)


def event_of(usage: Usage, notice: Notice, involved: Involved, api_version: str) -> Json:
    pod = (notice.finding.pod if notice.finding else None) or ""
    name, uid = (pod, involved.pod_uids[pod]) if pod in involved.pod_uids else (involved.name, involved.uid)
    namespace, undo = "" if involved.kind == NODE else usage.namespace, undo_text(notice)
    words = one_line(notice.text).encode()[: max(_LONGEST_MESSAGE - len(undo.encode()), 200)].decode(errors="ignore")
    reference = {
        "apiVersion": api_version,
        "kind": involved.kind.name,
        "namespace": namespace,
        "name": name,
        "uid": uid,
    }
    return {
        "apiVersion": "v1",
        "kind": EVENT.name,
        # The API server takes a node's Event in no other namespace.
        "metadata": {"namespace": namespace or "default", "name": f"{usage.name}.{notice.id}"},
        "involvedObject": {key: value for key, value in reference.items() if value},
        "type": "Warning" if notice.is_warning else "Normal",
        "reason": notice.event_reason,
        "message": words + undo,
        "source": {"component": _COMPONENT},
        "reportingComponent": _COMPONENT,
        "firstTimestamp": rfc3339(notice.at),
        "lastTimestamp": rfc3339(notice.at),
        "count": 1,
    }


class Events(NoticeDestination):
    def __init__(self, writes: Writes) -> None:
        super().__init__("events", "events")
        self._writes = writes
        self.involved: Mapping[UsageKey, Involved] = {}  # each round replaces it

    def is_ready_for(self, usage: Usage, notice: Notice) -> bool:
        return not notice.event_reason or usage.key in self.involved

    def wants(self, notice: Notice) -> bool:
        return bool(notice.event_reason)

    def _api_version(self, kind: Kind) -> str:
        """An owner reference is kept without its version. The version takes no part in finding an Event."""
        client = self._writes.reader
        try:
            if kind.plural or not kind.group.strip("."):
                return "/".join(client.path(kind).split("/")[2:-1])
            return text(client.get_path(f"/apis/{quote(kind.group, safe='')}"), "preferredVersion", "groupVersion")
        except ApiError as error:
            if not error.not_found:
                raise
            return f"{kind.group}/{kind.versions[0]}"

    def send(self, usage: Usage, notice: Notice) -> None:
        involved = self.involved.get(usage.key) or Involved(GPU_USAGE, usage.name)
        event = event_of(usage, notice, involved, self._api_version(involved.kind))
        try:
            self._writes.turn().create(EVENT, event)
        except ApiError as error:
            has_no_namespace = error.not_found or "being terminated" in str(error)
            if error.status != _ALREADY_THERE and not has_no_namespace:
                raise
