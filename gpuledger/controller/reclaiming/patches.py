"""The change that stops one object, and the command that undoes it. Pure."""

import json
import shlex
from typing import NamedTuple

from gpuledger.controller.model import rfc3339
from gpuledger.workloads.frameworks import declared_kind
from gpuledger.workloads.frameworks.declaration import FieldPath, Stop, StopWay
from gpuledger.workloads.lookup import Kind
from gpuledger.workloads.objects import Json, field, mapping, only, text


def _nested(path: FieldPath, value: object) -> Json:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}


def way_to_stop(kind: str) -> tuple[Kind, Stop] | None:
    declared = declared_kind(kind)
    return (declared.api, declared.stop) if declared.api and declared.stop else None


class Stoppable(NamedTuple):
    api: Kind
    stop: Stop
    obj: Json  # as it was read

    @property
    def name(self) -> str:
        return text(self.obj, "metadata", "name")

    @property
    def namespace(self) -> str:
        return text(self.obj, "metadata", "namespace")

    @property
    def uid(self) -> str:
        return text(self.obj, "metadata", "uid")

    @property
    def title(self) -> str:
        return f"{self.api.name} {self.name}"

    @property
    def place(self) -> tuple[str, ...]:
        """As kubectl's arguments."""
        return f"{self.api.name.lower()}.{self.api.group}/{self.name}", "-n", self.namespace

    @property
    def generation(self) -> int:
        return int(field(self.obj, "metadata", "generation") or 0)

    @property
    def subresource(self) -> str:
        return "scale" if self.stop.way is StopWay.SCALE else ""

    @property
    def is_stopped(self) -> bool:
        value = field(self.obj, *self.stop.path)
        if self.stop.way is StopWay.SCALE:
            return not value  # a Scale leaves out its 0
        return value is True if self.stop.way is StopWay.SUSPEND else value is not None

    def patch(self, now: float) -> Json:
        """A merge patch, which fails if the object has changed or been replaced since it was read."""
        value = {StopWay.SUSPEND: True, StopWay.SCALE: 0, StopWay.ANNOTATE: rfc3339(now)}[self.stop.way]
        change, conditions = _nested(self.stop.path, value), only(self.obj["metadata"], "uid", "resourceVersion")
        return change | {"metadata": mapping(change, "metadata") | conditions}

    @property
    def undo(self) -> str:
        path = self.stop.path
        verb, *rest = {
            StopWay.SUSPEND: ("patch", "--type=merge", "-p", json.dumps(_nested(path, False), separators=(",", ":"))),
            StopWay.SCALE: ("scale", f"--replicas={field(self.obj, *path)}"),
            StopWay.ANNOTATE: ("annotate", f"{path[-1]}-"),
        }[self.stop.way]
        return shlex.join(("kubectl", verb, *self.place, *rest))
