"""What an operator adds to the built-in tables."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Conventions:
    job_labels: tuple[str, ...] = ()
    queue_labels: tuple[str, ...] = ()
    team_labels: tuple[str, ...] = ()
    gpu_resources: tuple[str, ...] = ()
    reservation_namespaces: tuple[str, ...] = ()
    user_labels: tuple[str, ...] = ()
    non_job_owners: tuple[str, ...] = ()  # each is KIND or KIND.GROUP


BUILT_IN = Conventions()


def split_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())
