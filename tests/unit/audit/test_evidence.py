"""Whom each finding names, and what it tells them. The figures are worked out by hand."""

from typing import NamedTuple

import pytest

from gpuledger.audit.findings import Subject, Thresholds
from gpuledger.audit.rules import RULES
from tests.testbed.audit_cases import DRA, FULL, HOUR, PLAIN, user
from tests.testbed.objects import A, B, C
from tests.testbed.snapshots import GIB, card, holder, outliver, snapshot, trespasser

P = Subject("n", A, "ns", "p", "main", "Job", "p")
END_IT = "find the process with nvidia-smi on the node, and end it"


class Told(NamedTuple):
    rule: str
    things: tuple
    evidence: str
    fix: str = ""  # where it is not the same as in the rule's first case
    severity: str = ""  # likewise
    subject: Subject = P


TOLD = {
    "a whole card, little used": Told(
        "low-use",
        (user(held=1, hours=30, used=0.12, unknown=30),),
        "has held 1.00 of a card for 1d, and used 12% of that",
        "ask its owner to move it to a replica or a MIG instance, or to release it between uses",
        "warning",
    ),
    "a replica, little used by a known user": Told(
        "low-use",
        (user(used=0.02, user="ana"),),
        "has held 0.25 of a card for 4h, and used 2% of that",
        "ask ana to move it to a smaller share, or to release it between uses",
    ),
    "replicas on one card of two": Told(
        "replicas-same-card",
        (holder("p", devices=2, held=0.5), holder("p", B), holder("neighbour")),
        "asked for 3 GPUs and got 2 card(s), worth 0.75: 2 are replicas of GPU-3f6c1a52",
        "run it on exclusive cards or ask for one replica; failRequestsGreaterThanOne refuses such pods",
        "high",
    ),
    "replicas, with a share that is unknown": Told(
        "replicas-same-card",
        (holder("p", devices=2, held=0.5), holder("p", B, held=None)),
        "asked for 3 GPUs and got 2 card(s): 2 are replicas of GPU-3f6c1a52",
    ),
    "two holders by each allocator": Told(
        "double-allocated",
        (holder("a"), holder("b"), holder("p", **DRA), holder("q", **DRA)),
        "the plugin gave GPU-3f6c1a52 to ns/a/main, ns/b/main, and DRA gave it to ns/p/main, ns/q/main",
        "run either the device plugin or the DRA driver on this node: neither sees the other's allocations",
        "critical",
    ),
    "a trespasser with every figure": Told(
        "unallocated-use",
        (holder("a"), holder("b"), holder("c", B), trespasser("p", busy=0.2, memory=600 * GIB, busy_seconds=150)),
        "holds no GPU and uses GPU-3f6c1a52 (20% busy, 600.0 GiB, 2m of the card's time), "
        "which ns/a/main, ns/b/main holds",
        "make it request a GPU, and stop the runtime from honouring NVIDIA_VISIBLE_DEVICES in unprivileged pods",
        "high",
    ),
    "a trespasser with only memory": Told(
        "unallocated-use",
        (trespasser("p", memory=GIB / 2),),
        "holds no GPU and uses GPU-3f6c1a52 (0.5 GiB), which nobody holds",
    ),
    "a trespasser that rests": Told(
        "unallocated-use",
        (trespasser("p", busy=0, busy_seconds=9),),
        "holds no GPU and uses GPU-3f6c1a52 (0% busy, 9s of the card's time), which nobody holds",
    ),
    "a process that outlived its pod": Told(
        "unallocated-use",
        (outliver("p", busy=0.5),),
        "its pod has ended, and a process of it still works on GPU-3f6c1a52",
        END_IT,
    ),
    "a host process": Told(
        "unallocated-use",
        (card(host_busy=0.6),),
        "a process outside any pod keeps GPU-3f6c1a52 60% busy",
        "find it with nvidia-smi on the node",
        subject=Subject("n", A),
    ),
    "a holder of two cards on a third": Told(
        "wrong-device",
        (holder("neighbour", B), holder("p", B), holder("p", C), trespasser("p", memory=GIB)),
        "holds GPU-b82e47d9, GPU-cccccccc but uses GPU-3f6c1a52 (1.0 GiB), which nobody holds",
        "remove NVIDIA_VISIBLE_DEVICES from the pod's environment, and do not run it privileged",
        "high",
    ),
    "a leak on the second card": Told(
        "stranded-memory",
        (card(B), card(unheld_memory=23 * GIB), trespasser("q", memory=3 * GIB)),
        "20.0 GiB of 48.0 GiB on GPU-3f6c1a52 belongs to no holder, and no holder can use it",
        f"{END_IT}; if it shows none, reset the card",
        "high",
        Subject("n", A),
    ),
    "the largest of three ended pods, on a card of unknown size": Told(
        "stranded-memory",
        (
            card(unheld_memory=4 * GIB, memory_total=None),
            outliver("a"),
            outliver("b", memory=GIB),
            outliver("p", memory=3 * GIB),
        ),
        "4.0 GiB on GPU-3f6c1a52 belongs to no holder, and no holder can use it; "
        "a process of ns/p/main has outlived its pod",
        END_IT,
    ),
    "a pod's largest container, with two neighbours": Told(
        "memory-over-share",
        (
            card(memory=40 * GIB),
            holder("p", container="small", memory=6 * GIB),
            holder("p", memory=30 * GIB),
            holder("a"),
            holder("b"),
        ),
        "uses 36.0 GiB, 1.5x its 24.0 GiB; 8.0 GiB free; at risk: ns/a/main, ns/b/main",
        "cap its memory in the framework, or move it to MIG or MPS, which enforce a limit",
        "high",
    ),
    "alone, on a card whose free memory is unknown": Told(
        "memory-over-share",
        (holder("p", memory=24 * GIB),),
        "uses 24.0 GiB, 2.0x its 12.0 GiB; at risk: whoever is scheduled there next",
        severity="warning",
    ),
    "a hog with two victims": Told(
        "compute-over-share",
        (card(busy=0.95), holder("p", busy=0.7), holder("a", busy=0.1), holder("b", busy=0.15, held=0.5)),
        "takes 70% of a card that is 95% busy, for a share of 25%; ns/a/main 10% of its 25%, ns/b/main 15% of its 50%",
        "time-slicing is by process, not by replica: run fewer, or move it to MPS or a card of its own",
        "warning",
    ),
    "a plain request with two neighbours": Told(
        "hidden-sharing",
        (FULL, holder("p", busy=0.3, **PLAIN), holder("a", busy=0.5), holder("b", busy=0.2)),
        "asked for a plain nvidia.com/gpu and gets 30% of a card that is 100% busy; 2 other container(s) take 70%",
        "set renameByDefault to give replicas their own name, or select on nvidia.com/gpu.sharing-strategy",
        "warning",
    ),
    "never opened": Told(
        "idle-holder",
        (holder("p", idle_for=3 * HOUR, processes=0), holder("another-job", busy=0.9)),
        "holds 0.25 of a card, idle for 3h: never opened the card",
        "ask its owner to release it",
        "warning",
    ),
    "closed, of a known user": Told(
        "idle-holder",
        (holder("p", idle_for=HOUR, processes=0, last_used=1, user="ada"),),
        "holds 0.25 of a card, idle for 1h: it has closed the card",
        "ask ada to release it",
    ),
    "open, with memory and share unknown": Told(
        "idle-holder",
        (holder("p", idle_for=HOUR, processes=1, held=None),),
        "holds a part of a card, idle for 1h: it has the card open",
    ),
    "one idle rank of four, of which one computes and one decodes": Told(
        "idle-holder",
        (
            holder("a", B, job_name="p", busy=0.05),
            holder("b", B, job_name="p", decoder=0.5),
            holder("c", B, job_name="p", busy=0.04),
            holder("p", idle_for=HOUR, processes=1, memory=11 * GIB),
        ),
        "holds 0.25 of a card, idle for 1h: holding 11.0 GiB; 2 of the job's 4 GPUs are busy",
        "have the job use every card that it asks for, or ask for fewer",
    ),
    "a pending pod, once for its two cards": Told(
        "pending-holder",
        (holder("p", pending_for=3 * HOUR), holder("p", B, pending_for=3 * HOUR)),
        "holds a GPU and has been Pending for 3h",
        "`kubectl describe pod` says what it waits for; mend that, or delete the pod",
        "warning",
        P._replace(gpu_uuid="", container=""),
    ),
    "a stalled job, by its first rank": Told(
        "possibly-stalled",
        (holder("p", job_name="lm"), holder("q", B, job_name="lm")),
        "all 2 GPUs of lm have been over 95% busy at under 30% of their power limit for 15m",
        "waiting collectives count as busy: look for a rank that has died or hangs (NCCL_DEBUG=INFO)",
        "warning",
        P._replace(job_name="lm"),
    ),
}


@pytest.mark.parametrize("told", TOLD.values(), ids=TOLD)
def test_a_finding_names_its_subject_the_evidence_and_the_fix(told):
    usual, rule = next(each for each in TOLD.values() if each.rule == told.rule), RULES[told.rule]
    seen = snapshot(*told.things, stalled={("p-uid", "main", A), ("q-uid", "main", B)})
    severity = told.severity or usual.severity
    assert list(rule.judge(seen, Thresholds())) == [(severity, told.subject, told.evidence, told.fix or usual.fix)]
    assert severity in rule.severities
