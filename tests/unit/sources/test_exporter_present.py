"""dcgm-exporter's present, in the cases that its stand-in does not make."""

import pytest

from gpuledger.metrics import Metric
from gpuledger.schema import PREFIX, SIDECAR_PREFIX
from gpuledger.sources.combined_source import CombinedSource, OurCoverage, combined
from gpuledger.sources.dcgm.as_ours import as_ours
from gpuledger.sources.dcgm.fields import Field
from gpuledger.sources.dcgm.kube_state_directory import KubeStateDirectory
from gpuledger.sources.dcgm.labels import Exporters
from gpuledger.sources.dcgm.latest import FieldSeries, latest_cards
from gpuledger.sources.dcgm.placing import placed
from gpuledger.sources.figures import Sample, read_cards, read_readers, read_uses
from gpuledger.sources.promql import Series
from gpuledger.sources.scrape import Scraped
from gpuledger.workloads.conventions import Conventions

NOW = 1000
SPELLED = {spelling.name: (field, spelling) for field in Field for spelling in field.spellings}


def series(name, values, pod="", card=0, ago=0, **more):
    """A value for each scrape of 30 s, of which the last was `ago` seconds ago. An empty label is left out."""
    labels = {"job": "dcgm", "instance": "10.0.0.1:9400", "Hostname": "n", "UUID": f"GPU-{card}", "gpu": str(card)}
    labels |= {"namespace": pod and "a", "pod": pod, "container": pod and "main"} | more
    points = [(NOW - ago - 30 * back, value) for back, value in enumerate(reversed(values))][::-1]
    return FieldSeries(*SPELLED[f"DCGM_FI_{name}"], Series({key: each for key, each in labels.items() if each}, points))


def util(value, *arguments, **options):
    return series("DEV_GPU_UTIL", [value], *arguments, **options)


def source(*found, own=None):
    exporters, directory = Exporters("cluster"), KubeStateDirectory({}, NOW, Conventions())
    ours = OurCoverage.of(own) if own else OurCoverage()
    cards = placed(latest_cards(found, exporters, "cluster"), exporters, directory, ours.nodes)
    exported = as_ours(cards, directory, NOW)
    return combined(own, ours, exported, "both") if own else CombinedSource(None, exported, "the exporter")


def uses(found):
    return sorted((use["pod"], use.held, use.busy and round(use.busy, 4)) for use in read_uses(found, {}))


CASES = {
    "the mean of the last minute": ([series("DEV_GPU_UTIL", [100, 0, 50], "p")], [("p", 1, 0.25)]),
    "a blank value": ([series("DEV_GPU_UTIL", [50, 2147483634], "p")], [("p", 1, None)]),
    "percent under the ratio's name": ([series("DEV_GPU_UTIL_RATIO", [80, 1, 1], "p")], [("p", 1, 0.01)]),
    "a name that an upgrade ended": (
        [util(90, "p", ago=30), series("DEV_GPU_UTIL_RATIO", [0.2], "p")],
        [("p", 1, 0.2)],
    ),
    "a field that is one scrape late": ([util(40, "p", ago=30), series("DEV_FB_USED", [1], "p")], [("p", 1, 0.4)]),
    "a field that has stopped": ([util(40, "p", ago=90), series("DEV_FB_USED", [1], "p")], [("p", 1, None)]),
    "a former holder's field": ([util(40, "old", ago=30), series("DEV_FB_USED", [1], "p")], [("p", 1, None)]),
    "a free card's field": ([util(0, ago=30), series("DEV_FB_USED", [1], "p")], [("p", 1, None)]),
    "a later job that drops the holder": ([util(40, "p", ago=10), util(40, job="other")], [("p", 1, 0.4)]),
    "a later job that drops the UUID": ([util(40, "p", ago=10), util(40, "p", job="other", UUID="")], [("p", 1, 0.4)]),
    "a card that its exporter no longer lists": ([util(40, "old", ago=30), util(70, "p", card=1)], [("p", 1, 0.7)]),
    "an instance that was destroyed": (
        [
            series("PROF_GR_ENGINE_ACTIVE", [1], "old", ago=30, GPU_I_ID="1", GPU_I_PROFILE="7g.80gb"),
            series("PROF_GR_ENGINE_ACTIVE", [0.7], "p", GPU_I_ID="2", GPU_I_PROFILE="7g.80gb"),
        ],
        [("p", 1, 0.7)],
    ),
}


@pytest.mark.parametrize(("found", "expected"), CASES.values(), ids=CASES)
def test_who_holds_and_how_busy(found, expected):
    assert uses(source(*found)) == expected


def test_a_card_that_is_no_longer_listed_is_not_free():
    card = read_cards(source(util(40, "old", ago=30), util(70, "p", card=1)), {})[0]
    assert (card.busy, card.unobserved_holding) == (None, 1)


def test_the_instances_of_a_card_hold_at_most_the_card():
    profiles = {"p": "3g.40gb", "q": "4g.40gb"}
    found = (series("DEV_FB_USED", [1], pod, GPU_I_ID=pod, GPU_I_PROFILE=each) for pod, each in profiles.items())
    assert sum(held for _, held, _ in uses(source(*found))) == pytest.approx(1)


def sidecar(card, held=1.0, sees=()):
    """Of pod `p`, which is 50% busy. Whichever card it has, it calls it number 0."""
    use = {"node": "n", "namespace": "a", "pod": "p", "container": "main", "allocator": "device-plugin"}
    figures = {Metric.INFO: 1, Metric.HELD: held, Metric.MEAN_UTILIZATION: 0.5}
    samples = {metric: [Sample(use | {"gpu_uuid": card}, value)] for metric, value in figures.items()}
    samples[Metric.READER_INFO] = samples[Metric.READER_LAST_READING_AGE] = [Sample({"node": "n"}, 1)]
    cards = [{"node": "n", "gpu_uuid": each, "index": "0"} for each in filter(None, (card, *sees))]
    samples[Metric.CARD_INFO] = [Sample(each, 1) for each in cards]
    own = Scraped()
    own.add({SIDECAR_PREFIX + metric: found for metric, found in samples.items()})
    return own


BESIDE_A_SIDECAR = {
    "no UUID": (
        sidecar("GPU-1"),
        [util(30, "q", UUID=""), util(60, "p", card=1, UUID="")],
        [("p", 1, 0.5), ("q", 1, 0.3)],
    ),
    "no UUID and no holder": (sidecar("GPU-1"), [util(30, UUID=""), util(60, card=1, UUID="")], [("p", 1, 0.5)]),
    "it lists a card that is not its own": (
        sidecar("GPU-1", sees=["GPU-0"]),
        [util(30, "q"), util(60, "p", card=1)],
        [("p", 1, 0.5), ("q", 1, 0.3)],
    ),
    "another sharer of its card": (
        sidecar("GPU-0", 0.25),
        [util(60, "p", vgpu="0"), util(60, "q", vgpu="1"), util(0, card=1)],
        [("p", 0.25, 0.5), ("q", None, None)],
    ),
    "a sharer that does not know its card": (
        sidecar("", 0.25),
        [util(60, "p", vgpu="0"), util(0, card=1)],
        [("p", 0.25, 0.5)],
    ),
}


@pytest.mark.parametrize(("own", "found", "expected"), BESIDE_A_SIDECAR.values(), ids=BESIDE_A_SIDECAR)
def test_beside_a_sidecar_each_pod_and_each_card_counts_once(own, found, expected):
    both = source(*found, own=own)
    assert uses(both) == expected and len(read_cards(both, {})) == 2
    assert [use.held for use in read_uses(both, {}, ("node",))] == [sum(held or 0 for _, held, _ in expected)]
    assert read_readers(both)["n"].source == "dcgm"


def test_the_exporter_serves_a_node_only_while_its_reader_knows_no_card():
    own = Scraped()
    health = Metric.READER_INFO, Metric.READER_LAST_READING_AGE
    own.add({PREFIX + metric: [Sample({"node": "n"}, 1)] for metric in health})
    both = source(util(60, "p"), own=own)
    assert uses(both) == [("p", 1, 0.6)] and read_readers(both)["n"].source == "gpuledger"
    own.add({Metric.CARD_INFO.series: [Sample({"node": "n", "gpu_uuid": "GPU-0"}, 1)]})
    assert [card.source for card in read_cards(source(util(60, "p", UUID=""), own=own), {})] == ["gpuledger"]
