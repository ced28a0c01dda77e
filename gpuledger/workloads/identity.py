"""Whose pod this is: job, scheduler, queue and user. The webhook, the reader and the CLI all ask here."""

from functools import cache
from typing import NamedTuple

from gpuledger.workloads.conventions import Conventions
from gpuledger.workloads.frameworks import FRAMEWORKS, PLACEHOLDER
from gpuledger.workloads.lookup import Lookup
from gpuledger.workloads.objects import Json, Meta, mapping, mappings, only, text
from gpuledger.workloads.owners import lineage
from gpuledger.workloads.schedulers import PARENT_LABELS, first_label, placement
from gpuledger.workloads.users import USER_ANNOTATION as USER_ANNOTATION
from gpuledger.workloads.users import USER_KEYS, user_of
from gpuledger.workloads.users import submitter as submitter

# The longest object name. Tenants write these values, and each is repeated in many series.
MAX_VALUE_LENGTH = 253

_PARENT_LABELS = (*PARENT_LABELS, *(key for framework in FRAMEWORKS for key in framework.parent_labels))


class Identity(NamedTuple):
    """An empty field is not known."""

    job: str = ""
    kind: str = ""
    role: str = ""
    index: str = ""  # type: ignore[assignment]  # the public name; hides tuple.index
    scheduler: str = ""
    queue: str = ""
    app_id: str = ""
    gang: str = ""
    user: str = ""
    team: str = ""

    @property
    def is_placeholder(self) -> bool:
        return self.role == PLACEHOLDER

    def standing_for(self, owner: "Identity") -> "Identity":
        """A placeholder's, once the pod that owns it is known. Its queue and application are its own."""
        return self._replace(job=owner.job, kind=owner.kind, user=owner.user, team=owner.team or self.team)


def identify(pod: Meta, spec: Json, lookup: Lookup, conventions: Conventions, requester: str = "") -> Identity:
    member, parents = lineage(pod, lookup, conventions)
    scheduler = text(spec, "schedulerName") or "default-scheduler"
    placed = placement(pod, spec, parents, lookup, conventions)
    values = (
        (member.role != PLACEHOLDER and pod.label(*conventions.job_labels)) or member.job,
        member.kind,
        member.role,
        member.index,
        scheduler,
        *placed,
        user_of(pod, scheduler, parents, requester, conventions),
        first_label([pod, *parents], *conventions.team_labels),
    )
    return Identity(*[value[:MAX_VALUE_LENGTH] for value in values])


@cache
def _parent_keys(conventions: Conventions) -> tuple[frozenset[str], frozenset[str]]:
    """Of labels, and of annotations."""
    of_users = frozenset((*USER_KEYS, *conventions.user_labels))
    return of_users.union(_PARENT_LABELS, conventions.queue_labels, conventions.team_labels), of_users


def parent_essentials(obj: Json, conventions: Conventions) -> Json:
    """All that `identify` reads of a job object."""
    metadata, (labels, annotations) = mapping(obj, "metadata"), _parent_keys(conventions)
    kept = {
        "uid": metadata.get("uid"),
        "labels": {key: value for key, value in mapping(metadata, "labels").items() if key in labels},
        "annotations": {key: value for key, value in mapping(metadata, "annotations").items() if key in annotations},
        "ownerReferences": [
            only(owner, "apiVersion", "kind", "name", "uid", "controller")
            for owner in mappings(metadata, "ownerReferences")
        ],
    }
    return {"metadata": {key: value for key, value in kept.items() if value}}
