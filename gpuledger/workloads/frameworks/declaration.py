"""What a framework declares about itself. A field has a default wherever most frameworks need nothing."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from gpuledger.workloads.lookup import Kind, Lookup
from gpuledger.workloads.objects import Json, Meta

FieldPath = tuple[str, ...]


class Member(NamedTuple):
    """A pod's place in its top-level job."""

    kind: str
    job: str
    role: str = ""
    index: str = ""  # type: ignore[assignment]  # the public name; hides tuple.index


class Template(NamedTuple):
    role: str
    replicas: int
    pod: Json | None
    read: tuple[tuple[Json, str], ...] = ()  # the fields, each with its map, from which requests in `pod` were made
    doubt: str = ""  # why the pod may ask for more than it shows


class StopWay(StrEnum):
    """Each value is what a notice says that the job was."""

    SUSPEND = "suspended"  # the field becomes true
    SCALE = "scaled to zero"  # through the `scale` subresource
    ANNOTATE = "stopped"  # the annotation is added, with the time


class Stop(NamedTuple):
    """The kind's own way to give up its pods, which can be undone."""

    way: StopWay
    path: FieldPath  # of the field, from the top of the object
    obstacle: Callable[[Json], str] | None = None  # why that would fail for this object, or destroy something


class JobKind(NamedTuple):
    name: str  # as the `job-kind` annotation gives it
    api: Kind | None = None  # None: it has no object of its own, and only its pods show it
    templates: Callable[[Json, Meta, Lookup], Iterator[Template]] | None = None  # its roles, from its spec
    is_watched: bool = True  # else only `explain` reads its objects, and the chart asks for no right to them

    # Kinds that share one object, and are told apart by a label.
    named_by: Callable[[Meta], str] | None = None  # on the kind that has the object
    stored_as: str = ""  # on the others: that kind's name

    # What its controller makes of the spec.
    template_path: FieldPath = ()  # of a built-in kind: its submitter is noted only if this template asks for a GPU
    adds_containers: bool = False  # so a template with none is complete
    runs_in_steps: bool = False  # its roles take turns, and a job that it starts is a job of its own
    uid_label: str = ""  # on its pods, where it is not their owner
    runs_as: str = ""  # it runs again and again, each time as an object of this kind
    queue_path: FieldPath = ()
    scheduler_path: FieldPath = ("schedulerName",)
    default_scheduler: str = ""
    passes_queue_on: bool = False  # a scheduler's queue label on the object reaches the pods

    # How it is shown.
    can_be_part: bool = False  # other kinds of job are built from it, and it is then not listed by itself
    arena_type: str = ""  # where that is not its name in lower case
    aliases: tuple[str, ...] = ()  # for `top job -T`, which knows a watched kind's own name already
    caveat: str = ""  # a note in `explain`

    stop: Stop | None = None  # with none, the controller only reports an idle one


class Marks(NamedTuple):
    """The API server sends the webhook a pod with no GPU only if it has one of these."""

    labels: tuple[str, ...] = ()
    label_values: tuple[tuple[str, str], ...] = ()
    owner_groups: tuple[str, ...] = ()


class StatusFields(NamedTuple):
    """Where its objects' `status` goes beyond a batch Job's conditions, `startTime` and `completionTime`."""

    phases: tuple[FieldPath, ...] = ()
    words: tuple[tuple[str, str], ...] = ()  # its own in lower case, and succeeded, failed, suspended or running
    started: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()


class Framework(NamedTuple):
    identify: Callable[[Meta, Lookup], Member | None]
    # Its pods are annotated even with no GPU (launchers, parameter servers), and its jobs listed. That needs `marks`.
    distributed: bool
    # A pod can carry two frameworks' labels. The one whose API group owns it wins.
    owner_group: str = ""
    kinds: tuple[JobKind, ...] = ()
    known_by: str = ""  # for the manual
    marks: Marks = Marks()
    status: StatusFields = StatusFields()

    # What is read besides the pod or the job object.
    parent_labels: tuple[str, ...] = ()  # by `identify`, of a job object; the caches drop other labels
    reads: tuple[Kind, ...] = ()  # by `templates`, in the job's namespace
    reads_cluster_wide: tuple[Kind, ...] = ()

    user_annotations: tuple[str, ...] = ()  # its own record, on a pod, of who submitted it
    chief_roles: tuple[str, ...] = ()  # its own words for the pod that leads a job, beside the usual ones
    needs_pid_one: str = ""  # why its pods may not start with the sidecar

    # For `explain`, which checks the shape of a manifest.
    list_fields: tuple[str, ...] = ()
    free_form_fields: tuple[str, ...] = ()  # the user chooses the keys inside these
