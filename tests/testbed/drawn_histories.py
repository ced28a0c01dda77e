"""Things that happen to an ordinary Prometheus: each by itself, and drawn in any combination."""

import random
from itertools import count

from tests.testbed.histories import ALWAYS, H100, T4, Hold, Life, Machine, Scraper, World

NEVER = ALWAYS[1]
REPLICAS = [
    Scraper((("job", "gpuledger"), ("prometheus_replica", name)), phase=phase) for name, phase in (("a", 7), ("b", 41))
]
# As the scrape job for annotated pods does it.
WITHOUT_HONOUR = (
    ("job", "pods"),
    ("namespace", "gpuledger"),
    ("pod", "reader"),
    ("role", "agent"),
    ("team", "platform"),
)


def one_card(*lives, **more):
    return Machine([Hold("train")], list(lives) or [Life()], **more)


def restarted(hour, **more):
    return Life((-480, hour)), Life((hour + 0.002, NEVER), **more)


def changed(hour, **labels):
    return [Scraper(span=(-480, hour)), Scraper(tuple(({"job": "gpuledger"} | labels).items()), (hour, NEVER))]


# One card is held for the 48 hours from 0, by a reader that has run for 20 days. With each, the hours to be billed.
CASES = {
    "nothing happens": (World([one_card()]), 48),
    "two replicas": (World([one_card()], REPLICAS), 48),
    "the job is renamed": (World([one_card()], changed(20.3, job="gpu")), 48),
    "a second job": (World([one_card()], [Scraper(), Scraper(WITHOUT_HONOUR, (20.3, NEVER), 33, False)]), 48),
    "a target label changes": (World([one_card()], changed(20.3, zone="b")), 48),
    "the cluster label is added": (World([one_card()], changed(20.3, cluster="prod")), 48),
    "a restart in place, with a slow clock": (
        World([one_card(*(each._replace(clock=-30) for each in restarted(20.5)))]),
        48,
    ),
    "retention starts 10 hours in": (World([one_card(*restarted(15.5))], stored=(10, 56)), 38),
    "down across midnight": (World([one_card()], down=[(19, 29)]), 48),
    "down from before the period": (World([one_card()], down=[(-5, 5)]), 48),
    "down until after the period": (World([one_card()], down=[(43, 53)]), 48),
    "down for all of the period": (World([one_card()], down=[(-5, 53)]), 48),
    "two clusters share a node name": (
        World([one_card(cluster="east"), one_card(*restarted(20.5), cluster="west", serial="b")]),
        96,
    ),
}


def _holds(rng, cards, hours, names):
    for card in range(cards):
        share = rng.choice([1, 1, 0.5, 0.25])
        for _ in range(min(round(1 / share), 2)):
            start = rng.choice([-500, rng.uniform(-10, hours / 2)])
            while start < hours + 8:
                end = max(start, 0) + rng.choice([0.1, 2, 8, 40]) * rng.uniform(0.5, 1.5)
                queue = rng.choice(["research", "serving", "sweeps"])
                yield Hold(
                    f"job-{next(names)}",
                    (start, end),
                    card,
                    share,
                    rng.random(),
                    queue,
                    f"of-{queue}",
                    rng.choice("xy"),
                )
                start = end + rng.choice([0, 0, 3, 26]) * rng.random()


def _lives(rng, span, hours):
    clock = rng.choice([0, 0, -30, 200, -200, 7000, -7000])
    first, last = max(span[0], -6), min(span[1], hours + 6)
    ends = sorted(rng.uniform(first + 1, last - 1) for _ in range(rng.choice([0, 1, 1, 3])))
    start, pod = span[0], 0
    for end in (*ends, span[1]):
        if end > start:
            within = rng.uniform(max(start, first) + 0.5, min(end, last))
            step = (within, rng.choice([0, 0, 0, 400, -400, -3600])) if start < 0 else (0, 0)
            stuck = (within, min(within + rng.choice([0, 0, 0, 1.5]) * (not step[1]), end - 0.1))
            yield Life((start, end), f"reader-{pod}", clock, step, stuck)
            start, pod = end + rng.choice([0.002, 0.002, 0.3, 9]) * rng.random(), pod + rng.choice([0, 1])


def _machines(rng, hours):
    names, serials = count(), count()
    for cluster in rng.choice([[""], [""], ["east", "west"]]):
        for node in ("node-a", "node-b")[: 1 if cluster else 2]:
            replaced = rng.uniform(8, hours - 14)
            spans = rng.choice([[(-480, NEVER)]] * 3 + [[(-480, replaced), (replaced + rng.uniform(0.1, 6), NEVER)]])
            for span in spans:
                cards, lives = rng.choice([1, 2]), list(_lives(rng, span, hours))
                holds = list(_holds(rng, cards, hours, names))
                yield Machine(holds, lives, node, cluster, cards, rng.choice([H100, T4]), f"{next(serials)}")


def _scrapers(rng, hours):
    relabelled = rng.choice([{"job": "gpu"}, {"zone": "b"}, {"team": "platform"}])
    scrapers = changed(rng.uniform(0, hours), **relabelled) if rng.random() < 0.5 else [Scraper()]
    if rng.random() < 0.3:
        scrapers.append(Scraper(WITHOUT_HONOUR, (rng.uniform(0, hours), NEVER), honours=False))
    scrapers = [each._replace(phase=rng.uniform(0, 120)) for each in scrapers]
    if rng.random() < 0.4:
        away, phase = rng.uniform(0, hours), rng.uniform(0, 120)
        scrapers += [
            each._replace(
                labels=(*each.labels, ("replica", "b")), phase=phase, down=((away, away + rng.uniform(0, 9)),)
            )
            for each in scrapers
        ]
    return scrapers


def draw(seed, hours=48):
    """A world, and the start and end of a period in it."""
    rng = random.Random(seed)
    start, end = rng.choice(
        [(0, hours), (0, hours), (round(rng.uniform(0, 3), 2), hours - round(rng.uniform(0, 3), 2))]
    )
    world = World(
        list(_machines(rng, hours)), _scrapers(rng, hours), (rng.choice([-8, -8, rng.uniform(4, 7)]), hours + 8)
    )
    inside = rng.uniform(9, hours - 16)
    outages = (
        (start - rng.uniform(0, 5), start + rng.uniform(0, 5)),
        (end - rng.uniform(0, 5), end + rng.uniform(0, 5)),
    )
    at_an_edge = [each for each in outages if rng.random() < 0.25 and each[0] > world.stored[0] + 1]
    world.down = at_an_edge + [(inside, inside + rng.uniform(0.1, 10))] * (rng.random() < 0.5)
    # Of a job that ends unseen only the length is known, so which side of an edge it was on cannot be.
    for machine in world.machines:
        unseen = at_an_edge + [life.stuck for life in machine.lives if life.stuck[1] > life.stuck[0]]
        machine.holds = [
            hold for hold in machine.holds if not any(first - 0.1 < hold.span[1] < last + 1 for first, last in unseen)
        ]
    return world, start, end
