"""Words that several rules use."""

from collections.abc import Callable, Sequence

from gpuledger.audit.findings import Wording
from gpuledger.sources.figures import Use
from gpuledger.units import GIB

END_IT = "find the process with nvidia-smi on the node, and end it"


def gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"


def short(uuid: str) -> str:
    return uuid[:12]


def named(others: Sequence[Use], subject: Use, remark: Callable[[Use], str] = lambda use: "") -> Wording:
    """A list of containers. The subject's owner learns no name of another namespace."""

    def for_owner(use: Use) -> str:
        return use.title if use["namespace"] == subject["namespace"] else "a pod of another namespace"

    return Wording(
        ", ".join(use.title + remark(use) for use in others), ", ".join(for_owner(use) + remark(use) for use in others)
    )


def joined(*parts: str) -> Wording:
    return Wording("".join(parts), "".join(Wording.of(part).for_owner for part in parts))


def for_the_operator(fix: str) -> Wording:
    return Wording(fix, f"ask the cluster's operator to {fix}")
