"""Nodes with two cards of 48 GiB under Koordinator and under Volcano's GPU sharing, and what is asked of them."""

import json


def koordinator(**amounts):
    return {f"koordinator.sh/gpu-{name.replace('_', '-')}": str(amount) for name, amount in amounts.items()}


def allocated(*minors):
    devices = [{"minor": minor, "resources": {}} for minor in minors]
    return {"scheduling.koordinator.sh/device-allocated": json.dumps({"gpu": devices, "rdma": [{"minor": 7}]})}


KOORDINATOR_NODE = koordinator(core=200, memory_ratio=200, memory=96 << 30) | {"koordinator.sh/gpu": "200"}
VOLCANO_NODE = {"volcano.sh/gpu-number": "2", "volcano.sh/gpu-memory": "9600"}  # in units of about 10 MiB
