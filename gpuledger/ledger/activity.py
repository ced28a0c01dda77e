"""dcgm-exporter's tensor and SM activity, for entries of any source. Pure: the store is passed in."""

from collections import defaultdict

import numpy as np

from gpuledger.ledger.asking import hour_before
from gpuledger.ledger.dcgm.tracks import MEAN, Tracks
from gpuledger.ledger.entries import Entries, EntryKind
from gpuledger.sources.dcgm.fields import Field
from gpuledger.sources.figures import Labels
from gpuledger.sources.period import Period
from gpuledger.sources.promql import QueryStore
from gpuledger.units import DAY
from gpuledger.workloads.sharing import Sharing

_COLUMNS = {Field.TENSOR: "tensor_active", Field.SM: "sm_active"}
_AT_ONCE = 2 * DAY
_KEY = ("gpu_uuid", "namespace", "pod", "container", "is_instance", "hour")


def _means(tracks: Tracks) -> dict[str, np.ndarray]:
    """Columns, with a row for each card, holder and hour. Each series weighs as much as it has samples."""
    counted = tracks.open(list(_COLUMNS))
    means = tracks.hourly(MEAN, list(_COLUMNS))
    sums: dict[tuple[object, ...], dict[Field, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0.0]))
    for track, times, counts in counted:
        for hour, count in zip(map(hour_before, times.tolist()), counts.tolist(), strict=True):
            if track.holder and (mean := means.get(track, {}).get(hour)) is not None:
                own = sums[track.device.card, *track.holder[:3], bool(track.device.instance), hour][track.field]
                own[0], own[1] = own[0] + mean * count, own[1] + count
    columns = {
        name: np.array(values, dtype=object) for name, values in zip(_KEY, zip(*sums, strict=True), strict=False)
    }
    for field, name in _COLUMNS.items() if sums else ():
        columns[name] = np.array(
            [each[field][0] / each[field][1] if field in each else np.nan for each in sums.values()]
        )
    return columns


def add_activity(entries: Entries, store: QueryStore, match: Labels, cluster_label: str, hours: Period) -> None:
    """Only a container that has a card or an instance to itself gets it, since a device's figure cannot be split."""
    same = " AND ".join(f"added.{name} = means.{name}" for name in _KEY if name != "is_instance")
    for start in range(hours.start, hours.end, _AT_ONCE):
        if means := _means(Tracks(store, match, cluster_label, Period(start, min(start + _AT_ONCE, hours.end)))):
            entries.database.register("means", means)
            entries.query(f"""
                UPDATE added SET {", ".join(f"{name} = means.{name}" for name in _COLUMNS.values())} FROM means
                WHERE {same} AND (mig_profile != '') = is_instance
                    AND kind = '{EntryKind.CONTAINER}' AND sharing = '{Sharing.EXCLUSIVE}' AND held_seconds > 0""")
            entries.database.unregister("means")
