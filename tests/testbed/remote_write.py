"""Prometheus's remote write, for more samples than promtool can take: it names a series once, not on every line."""

import numpy as np
import urllib3

from tests.testbed.prometheus import prometheus_on

# A Sample message as a field of its series. Times of this century take six bytes.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", 6)])


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def encoded_labels(**labels):
    pairs = sorted((name, value) for name, value in labels.items() if value)
    return b"".join(_field(1, _field(1, name.encode()) + _field(2, value.encode())) for name, value in pairs)


def encoded_samples(times, values):
    """An array in the shape of `values`, whose last axis is that of `times`."""
    samples = np.empty(values.shape, _SAMPLE)
    samples["head"], samples["value"], samples["tag"] = b"\x12\x10\x09", values, b"\x10"
    samples["time"] = np.rint(times * 1000).astype(np.int64)[:, None] >> 7 * np.arange(6) & 127 | [128] * 5 + [0]
    return samples


def encoded_series(labels, samples):
    return _field(1, labels + samples)


def send(url, series):
    """`series` are encoded ones, joined."""
    if series:
        # Snappy's form for bytes that are not compressed.
        body = _varint(len(series)) + b"\xfc" + (len(series) - 1).to_bytes(4, "little") + series
        answer = urllib3.request("POST", f"{url}/api/v1/write", body=body, timeout=600)
        assert answer.status == 204, answer.data


def receiving(folder, *flags):
    """A Prometheus that takes remote writes. Yields its URL."""
    return prometheus_on(folder, "--web.enable-remote-write-receiver", *flags)
