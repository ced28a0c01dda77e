"""What the audit must find, and must not. The judges, the history queries and the alerts all run on these cases.

The thresholds are the defaults, as the manual gives them.
"""

from typing import NamedTuple

from tests.testbed.objects import GPU, A, B
from tests.testbed.snapshots import GIB, NOW, card, holder, init_container, outliver, trespasser

MINUTES = 20  # for which a case has lasted: longer than any of its alerts waits


class Case(NamedTuple):
    things: tuple
    finds: set  # of rule and pod
    ended: set  # what only a search of the past finds
    stalled: tuple  # the pods that were busy at low power throughout the window
    minutes: int
    before: tuple  # what was there until `minutes` ago


def case(*things, finds="", ended="", stalled=(), minutes=MINUTES, before=()):
    """`finds` and `ended` are written `rule:pod rule:pod`."""
    now, past = ({tuple(each.split(":")) for each in text.split()} for text in (finds, ended))
    return Case(things, now, past, stalled, minutes, before)


PLACEHOLDER = {"role": "placeholder"}
MIG = {"mig_profile": "1g.10gb"}
DAEMON_SET = {"job_kind": "DaemonSet"}
PLAIN = {"resource": GPU, "requested_sharing": "depends-on-node"}
DRA = {"allocator": "dra"}
FULL = card(busy=1.0)
HOUR = 3600


def powered(watts, gpu=A, node="n"):
    return card(gpu, node, power=watts, power_limit=1000)


REPLICAS = {
    "two replicas of a card": case(holder("p", devices=2), finds="replicas-same-card:p"),
    "two MPS replicas": case(holder("p", devices=2, sharing="mps"), finds="replicas-same-card:p"),
    "one replica on each of two cards": case(holder("p"), holder("p", B)),
    "one replica for each of two containers": case(holder("p"), holder("p", container="other")),
    "two MIG instances of a card": case(holder("p", devices=2, **MIG)),
    "two devices that are not replicas": case(holder("p", devices=2, sharing="fraction")),
    "two replicas for a placeholder": case(holder("p", devices=2, **PLACEHOLDER)),
    "an unknown number of replicas": case(holder("p", devices=None)),
}

DOUBLE = {
    "both allocators on a card": case(holder("p"), holder("q", **DRA), finds="double-allocated:q"),
    "both, with shares unknown": case(holder("p", held=None), holder("q", **DRA), finds="double-allocated:q"),
    "both, one for a placeholder": case(holder("p", **PLACEHOLDER), holder("q", **DRA), finds="double-allocated:q"),
    "each allocator on its own card": case(holder("p"), holder("q", B, **DRA)),
    "two claims on a card": case(holder("p", **DRA), holder("q", **DRA)),
    "both allocators on cards that are not known": case(holder("p", ""), holder("q", "", **DRA)),
    "both allocators on MIG instances": case(holder("p", **MIG), holder("q", **MIG, **DRA)),
    "one allocator after the other": case(holder("p", has_ended=True, busy_seconds=9), holder("q", **DRA)),
}

TRESPASS = {
    "memory on a card, holding none": case(trespasser("p", memory=1), finds="unallocated-use:p"),
    "busy with no memory, holding none": case(trespasser("p", busy=0.5, busy_seconds=9), finds="unallocated-use:p"),
    "open and unused, holding none": case(trespasser("p", memory=0, busy=0, busy_seconds=0)),
    "on the card of its pod's other container": case(
        holder("p"), trespasser("p", container="other", memory=20 * GIB), finds="unallocated-use:p"
    ),
    "a trespass that has ended": case(trespasser("p", has_ended=True, busy_seconds=9), ended="unallocated-use:p"),
    **{
        f"the daemon {name}": case(trespasser(name, memory=GIB, busy_seconds=9, **DAEMON_SET))
        for name in ("nvidia-x", "dcgm-x", "gpu-feature-discovery-x", "mps-control-daemon-x")
    },
    "a daemon of the operator": case(trespasser("nvidia-x", memory=GIB, job_kind="ClusterPolicy")),
    "a daemon that has ended": case(trespasser("nvidia-x", has_ended=True, busy_seconds=9, **DAEMON_SET)),
    "a daemon's name on a job": case(trespasser("nvidia-x", memory=GIB), finds="unallocated-use:nvidia-x"),
    "someone else's daemon": case(
        trespasser("my-nvidia-x", memory=GIB, **DAEMON_SET), finds="unallocated-use:my-nvidia-x"
    ),
    "an init container at work": case(init_container("p", busy=0.9, memory=GIB, busy_seconds=9)),
    "outlived its pod, just busy": case(outliver("p", busy=0.05), finds="unallocated-use:p"),
    "outlived its pod, nearly busy": case(outliver("p", busy=0.049, encoder=0.049, decoder=0.049)),
    "outlived its pod, encoding": case(outliver("p", busy=0, encoder=0.05), finds="unallocated-use:p"),
    "outlived its pod, decoding": case(outliver("p", decoder=0.05), finds="unallocated-use:p"),
    "outlived its pod, use unknown": case(outliver("p")),
    "outlived its pod, and has just exited": case(outliver("p", busy=0.5, processes=0)),
    "a host process, just busy": case(card(host_busy=0.05), finds="unallocated-use:"),
    "a host process, nearly busy": case(card(host_busy=0.049)),
    "memory on another card": case(holder("p"), trespasser("p", B, memory=GIB), finds="wrong-device:p"),
    "busy with no memory on another card": case(
        holder("p", **DRA), trespasser("p", B, busy_seconds=9), finds="wrong-device:p"
    ),
    "a daemon on another card": case(
        holder("nvidia-x", **DAEMON_SET), trespasser("nvidia-x", B, memory=GIB, **DAEMON_SET)
    ),
    "a pod that used another card, and has ended": case(
        holder("p", has_ended=True, busy_seconds=0),
        trespasser("p", B, has_ended=True, busy_seconds=9),
        ended="wrong-device:p",
    ),
}

STRANDED = {
    "just enough memory of no holder": case(card(unheld_memory=2 * GIB), finds="stranded-memory:"),
    "nearly enough memory of no holder": case(card(unheld_memory=2 * GIB - 1)),
    "just enough beside a trespasser's": case(
        card(unheld_memory=5 * GIB), trespasser("p", memory=3 * GIB), finds="stranded-memory: unallocated-use:p"
    ),
    "nearly enough beside two trespassers'": case(
        card(unheld_memory=5 * GIB),
        trespasser("p", memory=3 * GIB),
        trespasser("q", memory=1),
        finds="unallocated-use:p unallocated-use:q",
    ),
    "just enough beside a trespasser whose memory is unknown": case(
        card(unheld_memory=2 * GIB), trespasser("p", busy_seconds=9), finds="stranded-memory: unallocated-use:p"
    ),
    "a trespasser's memory is on its own card": case(
        card(unheld_memory=0),
        card(B, unheld_memory=3 * GIB),
        trespasser("p", memory=3 * GIB),
        finds="stranded-memory: unallocated-use:p",
    ),
    "a daemon's memory": case(
        card(unheld_memory=3 * GIB), trespasser("nvidia-x", memory=3 * GIB, **DAEMON_SET), finds="stranded-memory:"
    ),
    "the memory of a process that outlived its pod": case(
        card(unheld_memory=3 * GIB), outliver("p", memory=3 * GIB), finds="stranded-memory:p"
    ),
}

MEMORY = {
    "just over its memory": case(holder("p", memory=1101, memory_held=1000), finds="memory-over-share:p"),
    "at the edge of its memory": case(holder("p", memory=1100, memory_held=1000)),
    "over its memory, after a modest neighbour": case(
        holder("a", memory=0), holder("p", memory=14 * GIB), finds="memory-over-share:p"
    ),
    "over its memory on one card of two": case(
        holder("p", memory=14 * GIB), holder("p", B, memory=0), finds="memory-over-share:p"
    ),
    "containers that divide their pod's memory": case(
        holder("p", memory=20 * GIB), holder("p", container="other", memory=4 * GIB)
    ),
    "containers that are over it together": case(
        holder("p", memory=27 * GIB), holder("p", container="other"), finds="memory-over-share:p"
    ),
    "a container whose part is unknown": case(
        holder("p", memory=20 * GIB), holder("p", container="other", memory_held=None)
    ),
    "a part of no memory": case(holder("p", memory=GIB, memory_held=0)),
    "an init container's memory": case(holder("p", memory=0), init_container("p", memory=20 * GIB)),
    "over its memory, on an exclusive card": case(holder("p", memory=20 * GIB, sharing="exclusive")),
    "over its memory, on MIG": case(holder("p", memory=20 * GIB, **MIG)),
    "over its memory, a placeholder": case(holder("p", memory=20 * GIB, **PLACEHOLDER)),
}

HOG, VICTIM, HOGGING = holder("hog", busy=0.8), holder("victim", busy=0.2), "compute-over-share:hog"
COMPUTE = {
    "a hog and its victim": case(FULL, HOG, VICTIM, finds=HOGGING),
    "just far over its share": case(FULL, holder("hog", busy=0.375), VICTIM, finds=HOGGING),
    "nearly far over its share": case(FULL, holder("hog", busy=0.374), VICTIM),
    "a small share, just over the margin": case(FULL, holder("hog", held=0.125, busy=0.225), VICTIM, finds=HOGGING),
    "a small share, within the margin": case(FULL, holder("hog", held=0.125, busy=0.224), VICTIM),
    "a hog on a card just saturated": case(card(busy=0.9), HOG, VICTIM, finds=HOGGING),
    "a hog on a card nearly saturated": case(card(busy=0.899), HOG, VICTIM),
    "a hog on a card whose use is unknown": case(HOG, VICTIM),
    "a victim just busy": case(FULL, HOG, holder("victim", busy=0.05), finds=HOGGING),
    "a victim nearly busy": case(FULL, HOG, holder("victim", busy=0.049)),
    "a victim just under its share": case(FULL, HOG, holder("victim", busy=0.249), finds=HOGGING),
    "a neighbour that gets its share": case(FULL, HOG, holder("victim", busy=0.25)),
    "a victim in the hog's own job": case(FULL, HOG, holder("victim", busy=0.2, job_name="hog")),
    "a victim in a job of the same name and another kind": case(
        FULL, HOG, holder("victim", busy=0.2, job_name="hog", job_kind="TFJob"), finds=HOGGING
    ),
    "a victim on another card": case(FULL, card(B, busy=1.0), HOG, holder("victim", B, busy=0.2)),
    "a victim whose figure is estimated": case(FULL, HOG, holder("victim", busy=0.2, busy_basis="estimated")),
    "a victim whose figure is unknown": case(FULL, HOG, holder("victim")),
    "a victim whose share is unknown": case(FULL, HOG, holder("victim", busy=0.2, held=None)),
    "a victim that is a placeholder": case(FULL, HOG, holder("victim", busy=0.2, **PLACEHOLDER)),
    "a hog whose figure is estimated here, and measured elsewhere": case(
        FULL, holder("hog", busy=0.8, busy_basis="estimated"), holder("hog", B, busy=0), VICTIM
    ),
    "a hog whose share is unknown": case(FULL, holder("hog", busy=0.8, held=None), VICTIM),
    "a hog whose share is 0": case(FULL, holder("hog", busy=0.8, held=0), VICTIM),
    "a hog on MIG": case(FULL, holder("hog", busy=0.8, **MIG), VICTIM),
    "a hog that was given the card as exclusive": case(FULL, holder("hog", busy=0.8, sharing="exclusive"), VICTIM),
    "a hog whose victim then got its share": case(
        FULL,
        holder("hog", busy=0.75),
        holder("victim", busy=0.25),
        minutes=10,
        before=(FULL, holder("hog", busy=0.5), VICTIM),
        ended=HOGGING,
    ),
}


def rival(name="rival", busy=0.5, **given):
    """It holds enough not to be a hog."""
    return holder(name, busy=busy, held=0.5, **given)


UNAWARE, HIDDEN = holder("p", busy=0.25, **PLAIN), "hidden-sharing:p"
HIDDEN_SHARING = {
    "others take just enough": case(FULL, UNAWARE, rival(busy=0.4), finds=HIDDEN),
    "others take nearly enough": case(FULL, UNAWARE, rival(busy=0.399)),
    "two others take enough together": case(FULL, UNAWARE, rival("a", 0.25), rival("b", 0.25), finds=HIDDEN),
    "the second of them is not busy": case(FULL, UNAWARE, rival("a", 0.375), rival("b", 0.049)),
    "unaware, and taking half": case(FULL, rival("p", **PLAIN), rival(), finds=HIDDEN),
    "unaware under MPS": case(FULL, holder("p", busy=0.25, sharing="mps", **PLAIN), rival(), finds=HIDDEN),
    "unaware on a fraction": case(FULL, holder("p", busy=0.25, sharing="fraction", **PLAIN), rival()),
    "unaware, and not busy": case(FULL, holder("p", busy=0.049, **PLAIN), rival()),
    "unaware on a card nearly saturated": case(card(busy=0.899), UNAWARE, rival()),
    "it selected a shared node": case(FULL, holder("p", busy=0.25, resource=GPU, requested_sharing="mps"), rival()),
    "it asked for a renamed replica": case(
        FULL, holder("p", busy=0.25, **PLAIN | {"resource": f"{GPU}.shared"}), rival()
    ),
    "its own job takes the rest": case(FULL, UNAWARE, rival(job_name="p")),
    "an estimate takes the rest": case(FULL, UNAWARE, rival(busy_basis="estimated")),
    "a host process takes the rest": case(card(busy=1.0, host_busy=0.75), UNAWARE, finds="unallocated-use:"),
    "a trespasser takes the rest": case(
        FULL, UNAWARE, trespasser("q", busy=0.75, busy_seconds=9), finds="unallocated-use:q"
    ),
}

IDLE = {
    "idle for an hour": case(holder("p", idle_for=HOUR), finds="idle-holder:p"),
    "idle for nearly an hour": case(holder("p", idle_for=HOUR - 1)),
    "one idle card of a busy job": case(
        holder("p", busy=0.2, idle_for=0), holder("p", B, idle_for=HOUR), finds="idle-holder:p"
    ),
    "an idle placeholder": case(holder("p", idle_for=HOUR, **PLACEHOLDER)),
    "idle, and holding nothing": case(outliver("p", idle_for=HOUR)),
    "idle, because it uses another card": case(
        holder("p", idle_for=HOUR), trespasser("p", B, memory=GIB), finds="wrong-device:p"
    ),
    "idle, while its pod's other container trespasses": case(
        holder("p", idle_for=HOUR),
        trespasser("p", B, container="other", memory=GIB),
        finds="idle-holder:p unallocated-use:p",
    ),
    "idle, and then on another card": case(
        holder("p", idle_for=2 * HOUR),
        trespasser("p", B, memory=GIB),
        minutes=10,
        before=(holder("p", idle_for=HOUR),),
        finds="wrong-device:p",
        ended="idle-holder:p",
    ),
}

PENDING = {
    "pending for two hours": case(holder("p", pending_for=2 * HOUR), finds="pending-holder:p"),
    "pending for nearly two hours": case(holder("p", pending_for=2 * HOUR - 1)),
    "a pending placeholder": case(holder("p", pending_for=3 * HOUR, **PLACEHOLDER)),
    "pending, and holding nothing": case(init_container("p", pending_for=3 * HOUR)),
    "its init container worked two hours ago": case(
        holder("p", pending_for=3 * HOUR), init_container("p", last_used=NOW - 2 * HOUR), finds="pending-holder:p"
    ),
    "its init container worked since then": case(
        # The search of the past also looks between two scrapes, when that time is further off.
        holder("p", pending_for=3 * HOUR),
        init_container("p", last_used=NOW - 2 * HOUR + 121),
    ),
    "another pod's init container works": case(
        holder("p", pending_for=3 * HOUR), init_container("q", last_used=NOW), finds="pending-holder:p"
    ),
}

HUNG, STALLED = holder("p", busy=1.0), {"stalled": ("p",), "finds": "possibly-stalled:p"}
STALLS = {
    "just busy enough at just low enough power": case(powered(299), holder("p", busy=0.95), **STALLED),
    "nearly busy enough at low power": case(powered(299), holder("p", busy=0.949)),
    "busy at nearly low power": case(powered(300), HUNG),
    "busy at unknown power": case(HUNG),
    "stalled for 16 minutes": case(powered(100), HUNG, minutes=16, before=(powered(900), HUNG), **STALLED),
    "stalled for 12 minutes": case(powered(100), HUNG, minutes=12, before=(powered(900), HUNG)),
    "stalled since it started, 14 minutes ago": case(powered(100), HUNG, minutes=14),
    "stalled on two nodes": case(
        powered(100),
        powered(100, B, "o"),
        HUNG,
        holder("q", B, node="o", job_name="p", busy=1.0),
        stalled=("p", "q"),
        finds="possibly-stalled:p",
    ),
    "one rank of two is stalled": case(
        powered(100), powered(900, B), HUNG, holder("q", B, job_name="p", busy=1.0), stalled=("p",)
    ),
    "one rank is stalled, and the other unknown": case(
        powered(100), HUNG, holder("q", B, job_name="p"), stalled=("p",)
    ),
    "stalled beside its placeholder": case(powered(100), HUNG, holder("q", B, job_name="p", **PLACEHOLDER), **STALLED),
    "stalled beside another job": case(powered(100), HUNG, holder("q", B, busy=0.2), **STALLED),
    "an init container at low power": case(powered(100), init_container("p", busy=1.0), stalled=("p",)),
}


def user(pod="p", gpu=A, *, hours=4, used=0.125, held=0.25, unknown=0, **given):
    """It has held its share for so many observed hours, and for `unknown` more."""
    known = held * hours * HOUR
    counts = {"held_seconds": known + held * unknown * HOUR, "unobserved_seconds": held * unknown * HOUR}
    counts |= {"busy_seconds": known * used, "idle_seconds": known - known * used, "idle_for": 0}
    return holder(pod, gpu, held=held, **counts | given)


LOW = "low-use:p"
LOW_USE = {
    "a whole card at 12%": case(user(held=1, used=0.12), finds=LOW),
    "a notebook at 2%": case(user(used=0.02, hours=30, idle_for=HOUR - 1), finds=LOW),
    "little used for just long enough": case(user(), finds=LOW),
    "little used for nearly long enough": case(user(hours=3.999)),
    "just little enough used": case(user(used=0.199), finds=LOW),
    "nearly little enough used": case(user(idle_seconds=2880)),
    "an eighth of a card, of a share of a quarter": case(user(used=0.5)),
    "mostly idle, with bursts above its share": case(user(busy_seconds=720)),
    "mostly idle, with smaller bursts": case(user(busy_seconds=719), finds=LOW),
    "seldom busy, and encoding": case(user(used=0.9, busy_seconds=0)),
    "busy whenever its use was known": case(user(used=0.9, unknown=40)),
    "little used in the short time that is known": case(user(hours=3, unknown=40)),
    "little used in the long time that is known": case(user(unknown=40), finds=LOW),
    "held for long, and its use never known": case(user(hours=0, unknown=40, idle_seconds=None, busy_seconds=None)),
    "little used, and its use unknown now": case(user(idle_for=None), finds=LOW),
    "little used, and idle now": case(user(idle_for=HOUR), finds="idle-holder:p"),
    "little used, because it is pending": case(
        user(used=0, idle_for=None, pending_for=4 * HOUR), finds="pending-holder:p"
    ),
    "little used, because it uses another card": case(user(), trespasser("p", B, memory=GIB), finds="wrong-device:p"),
    "a placeholder that is little used": case(user(**PLACEHOLDER)),
    "little used, after a busy neighbour": case(user("a", used=1), user(), finds=LOW),
    "little used, and ended": case(minutes=6, before=(user(),), ended=LOW),
    "well used, and ended": case(minutes=6, before=(user(used=0.5),)),
}

CLAIM, SAME_JOB, IDLER = {"claim": "c", "sharing": "shared", **DRA}, {"job_name": "p"}, "idle-holder:p"
WORKS, RESTS = {"busy": 0.5, "idle_for": 0, "busy_seconds": 9}, {"idle_for": HOUR, "last_used": NOW - HOUR}
PARTNERS = {
    "idle, and its claim is busy for another job": case(holder("p", **RESTS, **CLAIM), holder("q", **WORKS, **CLAIM)),
    "idle, and its claim is between two bursts": case(
        holder("p", **RESTS, **CLAIM), holder("q", busy=0, idle_for=600, last_used=NOW - 600, **CLAIM)
    ),
    "idle, and its claim has a new user that has not worked": case(
        holder("p", **RESTS, **CLAIM), holder("q", busy=0, idle_for=600, **CLAIM), finds=IDLER
    ),
    "idle, as all of its claim are": case(
        holder("p", **RESTS, **CLAIM), holder("q", **RESTS, **CLAIM), finds=f"{IDLER} idle-holder:q"
    ),
    "idle beside another claim": case(
        holder("p", **RESTS, **CLAIM), holder("q", **WORKS, **CLAIM | {"claim": "d"}), finds=IDLER
    ),
    "idle, and its claim is busy on another card": case(
        holder("p", **RESTS, **CLAIM), holder("q", B, **WORKS, **CLAIM), finds=IDLER
    ),
    "idle beside its pod's other container": case(holder("p", **RESTS), holder("p", container="other", **WORKS)),
    "idle beside a pod of its job": case(holder("p", **RESTS), holder("q", **WORKS, **SAME_JOB)),
    "idle beside another job": case(holder("p", **RESTS), holder("q", **WORKS), finds=IDLER),
    "idle, and lends its card to its job": case(
        holder("p", **RESTS), trespasser("q", **WORKS, **SAME_JOB), finds="unallocated-use:q"
    ),
    "idle, and a stranger takes its card": case(
        holder("p", **RESTS), trespasser("q", **WORKS), finds=f"{IDLER} unallocated-use:q"
    ),
    "an idle MIG instance of a busy job": case(
        holder("p", **RESTS, **MIG), holder("q", **WORKS, **MIG, **SAME_JOB), finds=IDLER
    ),
    "idle, while the MPS daemon works": case(
        holder("p", **RESTS), trespasser("nvidia-device-plugin-mps-control-daemon-x", **WORKS, **DAEMON_SET)
    ),
    "idle, until its partner came": case(
        holder("p", idle_for=2 * HOUR, **CLAIM),
        holder("q", **WORKS, **CLAIM),
        minutes=10,
        before=(holder("p", idle_for=HOUR, **CLAIM),),
        ended=IDLER,
    ),
    "little used, and its claim is well used": case(user(**CLAIM), user("q", used=0.2, **CLAIM)),
    "little used, as all of its claim are": case(user(**CLAIM), user("q", **CLAIM), finds=f"{LOW} low-use:q"),
    "little used beside a pod of its job": case(user(), user("q", used=1, hours=1, **SAME_JOB)),
    "little used, and lends its card to its pod": case(
        user(), trespasser("p", container="other", **WORKS), finds="unallocated-use:p"
    ),
    "little used beside its partner, and ended": case(minutes=6, before=(user(**CLAIM), user("q", used=1, **CLAIM))),
    "a request that cannot be read": case(init_container("p", resource="acme.io/gpu", memory=9 * GIB, **WORKS)),
}

_TABLES = (
    PARTNERS,
    REPLICAS,
    DOUBLE,
    TRESPASS,
    STRANDED,
    MEMORY,
    COMPUTE,
    HIDDEN_SHARING,
    IDLE,
    PENDING,
    STALLS,
    LOW_USE,
)
CASES = {name: each for table in _TABLES for name, each in table.items()}
assert len(CASES) == sum(map(len, _TABLES)), "two cases have the same name"
