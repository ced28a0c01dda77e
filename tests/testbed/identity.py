"""Whose pod it is, as the webhook would say."""

from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.identity import identify, parent_essentials
from gpuledger.workloads.kinds import KnownObjects
from gpuledger.workloads.objects import Meta, only


def who(made, *parents, requester="", conventions=BUILT_IN):
    """The parents are cut down as the webhook's caches cut them."""
    cached = [
        each
        | {"metadata": parent_essentials(each, conventions)["metadata"] | only(each["metadata"], "name", "namespace")}
        for each in parents
    ]
    return identify(Meta.of(made), made["spec"], KnownObjects(cached), conventions, requester)
