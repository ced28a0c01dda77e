"""The cluster's jobs and pods at one moment. Pure."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuledger.cluster.job_status import Progress
from gpuledger.cluster.pods import JobKey, PodView
from gpuledger.workloads.jobs import Job
from gpuledger.workloads.objects import Meta


class JobObject(NamedTuple):
    job: Job
    progress: Progress


@dataclass
class Inventory:
    pods: list[PodView] = field(default_factory=list)
    jobs: list[JobObject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    aliases: dict[JobKey, JobKey] = field(default_factory=dict)  # what else a reader may call a job
    other_pods: list[Meta] = field(default_factory=list)  # that ask for no GPU, and may have an exemption
