"""A hundred million samples into the real Prometheus."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import urllib3

from tests.testbed.remote_write import encoded_labels, encoded_samples, encoded_series, receiving, send

Series = tuple[str, dict[str, str], np.ndarray, np.ndarray]
_REQUEST_BYTES = 4_000_000


def _requests(series: Iterable[Series]) -> Iterator[bytes]:
    message = bytearray()
    for name, labels, times, values in series:
        message += encoded_series(encoded_labels(__name__=name, **labels), encoded_samples(times, values).tobytes())
        if len(message) > _REQUEST_BYTES:
            yield bytes(message)
            message.clear()
    if message:
        yield bytes(message)


def add_block(folder: Path, series: Iterable[Series]) -> None:
    """To the folder of `prometheus_on`. The series may span 1,000 hours."""
    (head := folder / "head").mkdir()
    flags = ("--web.enable-admin-api", "--storage.tsdb.min-block-duration=2000h")
    with receiving(head, *flags) as url:
        for message in _requests(series):
            send(url, message)
        snapshot = urllib3.request("POST", f"{url}/api/v1/admin/tsdb/snapshot", timeout=900).json()["data"]["name"]
    shutil.copytree(head / "data/snapshots" / snapshot, folder / "data", dirs_exist_ok=True)
    shutil.rmtree(head)
