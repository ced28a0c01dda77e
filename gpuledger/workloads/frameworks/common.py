"""What the pods and specs of several frameworks have in common."""

from collections.abc import Iterator

from gpuledger.workloads.frameworks.declaration import Stop, StopWay, Template
from gpuledger.workloads.lookup import Lookup
from gpuledger.workloads.objects import Json, Meta, mapping
from gpuledger.workloads.quantity import whole_number

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
SUSPEND = Stop(StopWay.SUSPEND, ("spec", "suspend"))


def ordinal(name: str) -> str:
    suffix = name.rpartition("-")[2]
    return suffix if "-" in name and suffix.isdecimal() else ""


def count_of(spec: Json, key: str = "replicas", default: int = 1) -> int:
    return whole_number(key, spec.get(key), default)


def replicated(spec: Json, meta: Meta, lookup: Lookup) -> Iterator[Template]:
    yield Template("", count_of(spec), mapping(spec, "template"))


def batch_job(spec: Json) -> Template:
    parallelism = count_of(spec, "parallelism")
    return Template("", min(parallelism, count_of(spec, "completions", parallelism)), mapping(spec, "template"))
