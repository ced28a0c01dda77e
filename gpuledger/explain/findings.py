"""What `explain` has to say of its input. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.explain.mentions import Mention, path_text
from gpuledger.explain.reasons import Weight, WhyNot
from gpuledger.workloads.jobs import Job
from gpuledger.workloads.keys import Key, fields_in, line_of_key
from gpuledger.workloads.manifests import Document, Manifest
from gpuledger.workloads.objects import Json


class Remark(NamedTuple):
    file: str
    line: int
    cause: str
    weight: Weight
    resource: str = ""  # these two are for a mention of GPUs that was not counted
    path: str = ""

    @property
    def summary(self) -> str:
        return f"{self.resource} is not counted: {self.cause}" if self.resource else self.cause

    @property
    def text(self) -> str:
        return f"{self.resource} in {self.path} is not counted: {self.cause}" if self.resource else self.cause


@dataclass(slots=True)
class ExplainedJob:
    job: Job
    findings: list[Remark] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # of the job as a whole, with no line
    partial_roles: set[int] = field(default_factory=set)  # by position

    @property
    def devices(self) -> int | None:
        """None where the total may lack something."""
        is_partial = self.doubts or any(each.weight is not Weight.HARMLESS for each in self.findings)
        return None if is_partial else self.job.devices


class FileObject(NamedTuple):
    """An object, with its file."""

    manifest: Manifest
    document: Document

    @property
    def obj(self) -> Json:
        return self.document.obj

    def at(self, key: object, cause: str, weight: Weight = Weight.MISTAKE) -> Remark:
        return Remark(self.manifest.name, line_of_key(key, self.document.line), cause, weight)

    def uncounted(self, mention: Mention, reason: WhyNot) -> Remark:
        line = line_of_key(mention.key, self.document.line)
        if mention.lines_down is not None:  # only a literal block keeps its lines
            below = line + 1 + mention.lines_down
            line = below if mention.name in "".join(self.manifest.lines[below - 1 : below]) else line
        path = mention.path[:-1] if mention.name == mention.key and len(mention.path) > 1 else mention.path
        return Remark(self.manifest.name, line, reason.text, reason.weight, mention.name, path_text(path))

    def duplicates(self) -> Iterator[Remark]:
        """Where the kind comes twice, two objects have run together, and one warning is enough."""
        keys = [key for key, _ in fields_in(self.obj) if isinstance(key, Key) and key.replaced]
        if self.has_lost_an_object:
            keys = [key for key in self.obj if isinstance(key, Key) and key.replaced][:1]
        hint = "; is a `---` missing?" if self.has_lost_an_object else ""
        for key in keys:
            cause = f"the key {key!r:.60} is on line {key.replaced[-1][0].line} too, and kubectl takes the last{hint}"
            yield self.at(key, cause, Weight.HARMLESS)

    @property
    def has_lost_an_object(self) -> bool:
        return (
            sum(isinstance(key, Key) and bool(key.replaced) for key in self.obj if key in ("apiVersion", "kind")) == 2
        )
