"""A hundred million samples into the real Prometheus. Remote write names a series once; promtool, on every line."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import urllib3

from tests.testbed.prometheus import prometheus_on

Series = tuple[str, dict[str, str], np.ndarray, np.ndarray]
_REQUEST_BYTES = 4_000_000
# A Sample message as a field of its series. Times of this century take six bytes.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", 6)])


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _encoded(name: str, labels: dict[str, str], times: np.ndarray, values: np.ndarray) -> bytes:
    samples = np.empty(len(times), _SAMPLE)
    samples["head"], samples["value"], samples["tag"] = b"\x12\x10\x09", values, b"\x10"
    samples["time"] = np.rint(times * 1000).astype(np.int64)[:, None] >> 7 * np.arange(6) & 127 | [128] * 5 + [0]
    pairs = sorted({"__name__": name, **labels}.items())
    named = b"".join(_field(1, _field(1, key.encode()) + _field(2, value.encode())) for key, value in pairs)
    return _field(1, named + samples.tobytes())


def _requests(series: Iterable[Series]) -> Iterator[bytes]:
    message = bytearray()
    for each in series:
        message += _encoded(*each)
        if len(message) > _REQUEST_BYTES:
            yield bytes(message)
            message.clear()
    if message:
        yield bytes(message)


def add_block(folder: Path, series: Iterable[Series]) -> None:
    """To the folder of `prometheus_on`. The series may span 1,000 hours."""
    (head := folder / "head").mkdir()
    flags = ("--web.enable-remote-write-receiver", "--web.enable-admin-api", "--storage.tsdb.min-block-duration=2000h")
    with prometheus_on(head, *flags) as url:
        for message in _requests(series):
            # Snappy's form for bytes that are not compressed.
            body = _varint(len(message)) + b"\xfc" + (len(message) - 1).to_bytes(4, "little") + message
            written = urllib3.request("POST", f"{url}/api/v1/write", body=body, timeout=300)
            assert written.status == 204, written.data
        snapshot = urllib3.request("POST", f"{url}/api/v1/admin/tsdb/snapshot", timeout=900).json()["data"]["name"]
    shutil.copytree(head / "data/snapshots" / snapshot, folder / "data", dirs_exist_ok=True)
    shutil.rmtree(head)
