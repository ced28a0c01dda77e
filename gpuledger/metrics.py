"""Every metric of the reader, declared once. The reader, the CLI, the alerts and the manual all take it from here."""

from enum import StrEnum
from typing import Any, NamedTuple

from gpuledger.schema import (
    CARD_INFO_LABELS,
    CARD_LABELS,
    CONTAINER_INFO_LABELS,
    PREFIX,
    QUEUE_LABELS,
    READER_LABELS,
    SERIES_LABELS,
    ContainerLabels,
)


class _Declared(NamedTuple):
    name: str  # public, and without the prefix. One that ends in _total is a counter
    labels: tuple[str, ...]
    help: str
    field: str = ""  # of the CLI's record of a container or a card, which is filled from it
    adds_up: bool = False  # so the CLI also asks for its sum by job or node
    node_only: bool = False  # a sidecar cannot know it


class Metric(StrEnum):
    """As a string, its name without the prefix."""

    declared: _Declared

    def __new__(cls, *declared: Any) -> "Metric":
        member = str.__new__(cls, declared[0])
        member._value_, member.declared = declared[0], _Declared(*declared)
        return member

    @property
    def series(self) -> str:
        """Its name in a query."""
        return PREFIX + self

    @property
    def family(self) -> str:
        """What it is of: `container`, `queue`, `gpu` or `reader`."""
        return self.partition("_")[0]

    @property
    def ending(self) -> str:
        """What a container's, a queue's and a card's counter of one thing have in common."""
        return self.partition("gpu_")[2]

    UTILIZATION = _Declared(
        "container_gpu_utilization_ratio",
        SERIES_LABELS,
        "Part of the card's time that the container was busy, over the last interval.",
    )
    MEAN_UTILIZATION = _Declared(
        "container_gpu_mean_utilization_ratio",
        SERIES_LABELS,
        "The same over the last minute, which evens out the driver's sampling.",
        field="busy",
        adds_up=True,
    )
    MEMORY_USED = _Declared(
        "container_gpu_memory_used_bytes",
        SERIES_LABELS,
        "GPU memory of the container's processes.",
        field="memory",
        adds_up=True,
    )
    MEMORY_HELD = _Declared(
        "container_gpu_memory_held_bytes",
        SERIES_LABELS,
        "The container's nominal part of the card's memory.",
        field="memory_held",
    )
    HELD = _Declared(
        "container_gpu_held_ratio",
        SERIES_LABELS,
        "Part of the card that the container holds.",
        field="held",
        adds_up=True,
    )
    HELD_DEVICES = _Declared(
        "container_gpu_held_devices",
        SERIES_LABELS,
        "Cards, replicas or MIG instances that the container holds on this card.",
        field="devices",
    )
    PROCESSES = _Declared(
        "container_gpu_processes",
        SERIES_LABELS,
        "Processes of the container that have the card open.",
        field="processes",
    )
    LAST_USED = _Declared(
        "container_gpu_last_used_timestamp_seconds",
        SERIES_LABELS,
        "When the container was last seen at work on the card.",
        field="last_used",
    )
    IDLE_DURATION = _Declared(
        "container_gpu_idle_duration_seconds",
        SERIES_LABELS,
        "Observed time since anything last showed use by the container.",
        field="idle_for",
    )
    PENDING_DURATION = _Declared(
        "container_gpu_pending_duration_seconds",
        SERIES_LABELS,
        "Time for which the container's pod has been on the node and Pending.",
        field="pending_for",
    )
    ENCODER = _Declared(
        "container_gpu_encoder_utilization_ratio",
        SERIES_LABELS,
        "Part of the last minute that the container used the video encoder.",
        field="encoder",
        adds_up=True,
    )
    DECODER = _Declared(
        "container_gpu_decoder_utilization_ratio",
        SERIES_LABELS,
        "The same for the video decoder.",
        field="decoder",
        adds_up=True,
    )
    INFO = _Declared(
        "container_gpu_info",
        SERIES_LABELS + CONTAINER_INFO_LABELS,
        "Descriptive values, and what each figure is based on.",
    )
    BUSY_SECONDS = _Declared(
        "container_gpu_busy_seconds_total",
        SERIES_LABELS,
        "Whole-card seconds that the container was busy.",
        field="busy_seconds",
    )
    HELD_SECONDS = _Declared(
        "container_gpu_held_seconds_total",
        SERIES_LABELS,
        "Whole-card seconds that the container held.",
        field="held_seconds",
    )
    IDLE_SECONDS = _Declared(
        "container_gpu_idle_seconds_total",
        SERIES_LABELS,
        "Held seconds in which none of the card's engines worked for the container.",
        field="idle_seconds",
    )
    UNOBSERVED_SECONDS = _Declared(
        "container_gpu_unobserved_seconds_total",
        SERIES_LABELS,
        "Held seconds for which use is not known.",
        field="unobserved_seconds",
    )
    ENERGY = _Declared("container_gpu_energy_joules_total", SERIES_LABELS, "The container's part of the card's energy.")

    REQUESTED_DEVICES = _Declared(
        "container_gpu_requested_devices",
        ContainerLabels._fields,
        "Devices asked for. An init container counts only for what it adds to the pod.",
    )

    QUEUE_BUSY_SECONDS = _Declared(
        "queue_gpu_busy_seconds_total",
        QUEUE_LABELS,
        "Whole-card seconds that the queue's containers were busy.",
        node_only=True,
    )
    QUEUE_HELD_SECONDS = _Declared(
        "queue_gpu_held_seconds_total",
        QUEUE_LABELS,
        "Whole-card seconds that the queue's containers held.",
        node_only=True,
    )
    QUEUE_IDLE_SECONDS = _Declared(
        "queue_gpu_idle_seconds_total",
        QUEUE_LABELS,
        "Sum of the idle seconds of the queue's containers.",
        node_only=True,
    )
    QUEUE_RESERVED_SECONDS = _Declared(
        "queue_gpu_reserved_seconds_total",
        QUEUE_LABELS,
        "Held seconds of gang placeholders, which are never idle.",
        node_only=True,
    )
    QUEUE_UNOBSERVED_SECONDS = _Declared(
        "queue_gpu_unobserved_seconds_total", QUEUE_LABELS, "Held seconds for which use is not known.", node_only=True
    )
    QUEUE_ENERGY = _Declared(
        "queue_gpu_energy_joules_total", QUEUE_LABELS, "Energy of the queue's containers.", node_only=True
    )

    CARD_UTILIZATION = _Declared(
        "gpu_utilization_ratio", CARD_LABELS, "Part of the last interval that the card was busy."
    )
    CARD_MEAN_UTILIZATION = _Declared(
        "gpu_mean_utilization_ratio", CARD_LABELS, "The same over the last minute.", field="busy"
    )
    CARD_ENCODER = _Declared(
        "gpu_encoder_utilization_ratio",
        CARD_LABELS,
        "Part of the last minute that the card's video encoder was at work.",
        field="encoder",
    )
    CARD_DECODER = _Declared(
        "gpu_decoder_utilization_ratio", CARD_LABELS, "The same for the video decoder.", field="decoder"
    )
    CARD_MEMORY_USED = _Declared("gpu_memory_used_bytes", CARD_LABELS, "Memory in use on the card.", field="memory")
    CARD_MEMORY_TOTAL = _Declared("gpu_memory_total_bytes", CARD_LABELS, "The card's memory.", field="memory_total")
    CARD_POWER = _Declared("gpu_power_watts", CARD_LABELS, "The card's power draw.", field="power")
    CARD_POWER_LIMIT = _Declared(
        "gpu_power_limit_watts", CARD_LABELS, "The card's enforced power limit.", field="power_limit"
    )
    CARD_INFO = _Declared(
        "gpu_info", CARD_LABELS + CARD_INFO_LABELS, "Descriptive values, and what the busy figure is based on."
    )
    CARD_BUSY_SECONDS = _Declared(
        "gpu_busy_seconds_total", CARD_LABELS, "Seconds that the card was busy: containers plus unattributed."
    )
    CARD_UNOBSERVED_SECONDS = _Declared(
        "gpu_unobserved_seconds_total", CARD_LABELS, "Seconds for which the card's use, or who held it, is not known."
    )
    CARD_ENERGY = _Declared("gpu_energy_joules_total", CARD_LABELS, "The card's energy: containers plus unattributed.")

    CARD_REPLICAS = _Declared(
        "gpu_replicas",
        CARD_LABELS,
        "Devices into which the device plugin divides the card.",
        field="replicas",
        node_only=True,
    )
    CARD_UNHEALTHY_REPLICAS = _Declared(
        "gpu_unhealthy_replicas",
        CARD_LABELS,
        "Those of them that the device plugin calls unhealthy.",
        field="unhealthy_replicas",
        node_only=True,
    )
    CARD_UNATTRIBUTED_UTILIZATION = _Declared(
        "gpu_unattributed_utilization_ratio",
        CARD_LABELS,
        "Part of the last minute that the card was busy for no container.",
        field="unattributed",
        node_only=True,
    )
    CARD_HOST_UTILIZATION = _Declared(
        "gpu_host_utilization_ratio",
        CARD_LABELS,
        "The part of that which is known to be from processes outside any pod.",
        field="host_busy",
        node_only=True,
    )
    CARD_HOLDERS = _Declared("gpu_holders", CARD_LABELS, "Containers that hold a part of the card.", node_only=True)
    CARD_UNHELD_MEMORY = _Declared(
        "gpu_unheld_memory_bytes",
        CARD_LABELS,
        "Memory in use that is no holder's: the least of the last minute.",
        field="unheld_memory",
        node_only=True,
    )
    CARD_UNOBSERVED_HOLDING = _Declared(
        "gpu_unobserved_holding_ratio",
        CARD_LABELS,
        "Part of the card for which it is not known whether anyone holds it.",
        field="unobserved_holding",
        node_only=True,
    )
    CARD_OVERCOMMIT = _Declared(
        "gpu_overcommit_ratio",
        CARD_LABELS,
        "By how much the held shares summed to more than 1, before they were scaled.",
        node_only=True,
    )
    CARD_CAPACITY_SECONDS = _Declared(
        "gpu_capacity_seconds_total", CARD_LABELS, "Seconds that the card was there.", node_only=True
    )
    CARD_UNOBSERVED_HOLDING_SECONDS = _Declared(
        "gpu_unobserved_holding_seconds_total",
        CARD_LABELS,
        "Whole-card seconds for which it is not known whether anyone held them.",
        node_only=True,
    )
    CARD_UNATTRIBUTED_SECONDS = _Declared(
        "gpu_unattributed_seconds_total", CARD_LABELS, "Busy seconds that belong to no container.", node_only=True
    )
    CARD_UNATTRIBUTED_ENERGY = _Declared(
        "gpu_unattributed_energy_joules_total", CARD_LABELS, "Energy that belongs to no container.", node_only=True
    )
    CARD_XID_ERRORS = _Declared(
        "gpu_xid_errors_total", (*CARD_LABELS, "xid"), "Critical XID errors, by `xid`.", node_only=True
    )

    READER_INFO = _Declared("reader_info", (*READER_LABELS, "version", "mode"), "The reader's `version` and `mode`.")
    READER_START_TIME = _Declared(
        "reader_start_time_seconds", READER_LABELS, "When the reader started, and its counters with it."
    )
    READER_LAST_ROUND = _Declared(
        "reader_last_round_timestamp_seconds", READER_LABELS, "The time up to which the counters have counted."
    )
    READER_LAST_READING_AGE = _Declared(
        "reader_last_reading_age_seconds", READER_LABELS, "Time since the driver last answered."
    )
    READER_ATTRIBUTED = _Declared(
        "reader_attributed_ratio",
        READER_LABELS,
        "Part of the last minute's busy time that was attributed to containers.",
    )
    READER_PROBLEM = _Declared(
        "reader_problem", (*READER_LABELS, "problem"), "1 for each `problem` that the reader has now."
    )
    READER_ERRORS = _Declared("reader_errors_total", (*READER_LABELS, "source"), "Failed reads, by `source`.")
    READER_DROPPED_SAMPLES = _Declared(
        "reader_dropped_samples_total", (*READER_LABELS, "reason"), "Driver values that were thrown away, by `reason`."
    )


def labels_of(metric: str) -> tuple[str, ...]:
    """The labels that the reader gives a metric, as against those that a scrape adds."""
    return Metric(metric).declared.labels
