"""The stand-in for dcgm-exporter and kube-state-metrics against real scrapes, whose folder SAMPLES names."""

import os
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.testbed.dcgm import NAMES, Exporter
from tests.testbed.histories import Hold, Machine, World

FOLDER = Path(os.environ["SAMPLES"], "dcgm")
WHOLE, HALVES = [Hold("a", duty=1)], [Hold("a", share=0.5), Hold("b", share=0.5)]
INSTANCE = {"holds": [Hold("a", share=1 / 7)], "mig": {"GPU-a-0": ["1g.10gb"]}}
RAW = {"scrape": "static"}
# These depend on the exporter's release or its list of fields, and say nothing of the device or its holder.
OPTIONAL = {"DCGM_FI_DRIVER_VERSION", "pci_bus_id", "device", "modelName", "Hostname", "hostname"}


def real(number):
    (file,) = FOLDER.glob(f"{number:02}-*.prom")
    return [sample for family in text_string_to_metric_families(file.read_text()) for sample in family.samples]


def simulated(holds=WHOLE, **dialect):
    world = World([Machine(holds, cards=2)], stored=(0, 0.1))
    return list(Exporter(world, fields=NAMES, driver_loads=[-50], **dialect).series())


def names_of(labels, ignored=()):
    return frozenset(name for name, value in labels.items() if value and name not in ignored)


@pytest.mark.parametrize(
    ("number", "dialect", "ignored"),
    [
        (1, RAW, ()),
        (2, RAW, {"DCGM_FI_DRIVER_VERSION"}),
        (3, {"scrape": "honoured"}, {"DCGM_FI_DRIVER_VERSION"}),
        (4, {"scrape": "exported"}, {"DCGM_FI_DRIVER_VERSION"}),
        (5, {"scrape": "honoured", "names": "4.9"}, {"DCGM_FI_DRIVER_VERSION"}),
        (6, RAW | {"names": "1.x"}, OPTIONAL),
        (7, RAW | INSTANCE | {"names": "1.x", "holds": []}, OPTIONAL),
        (8, RAW | INSTANCE | {"mig_card": True, "holds": []}, OPTIONAL),
        (9, RAW | INSTANCE | {"names": "4.9"}, ()),
        (10, RAW | {"unnamed": ["a"]}, OPTIONAL),
        (11, {"holds": HALVES}, OPTIONAL),
        (12, RAW | {"holds": HALVES, "sharing": "vgpu"}, ()),
        (13, RAW | {"holds": HALVES, "sharing": "dra"}, ()),
    ],
)
def test_each_real_set_of_labels_is_one_that_the_dialect_gives(number, dialect, ignored):
    ignored = {*ignored, *(("job", "instance") if dialect.get("scrape") == "static" else ())}
    ours = {names_of(labels, ignored) for name, labels, _, _ in simulated(**dialect) if name.lower().startswith("dcgm")}
    assert {names_of(each.labels, ignored) for each in real(number)} <= ours


@pytest.mark.parametrize(("number", "scrape"), [(3, "honoured"), (4, "exported")])
def test_a_free_card_has_the_exporters_own_pod_as_in_a_real_store(number, scrape):
    def free(found):
        mine = (each for each in found if "UUID" in each and "exporter" in each["pod"] and "exported_pod" not in each)
        return {
            (each["namespace"], each["container"], each["service"], each["pod"].rpartition("-")[0]) for each in mine
        }

    assert (
        free(each.labels for each in real(number))
        == free(labels for _, labels, _, _ in simulated(scrape=scrape))
        != set()
    )


def test_the_old_names_and_units_are_those_of_a_real_h100():
    theirs, ours = {}, {}
    for each in real(1):
        theirs[each.name] = max(theirs.get(each.name, 0), each.value)
    for name, _, _, values in simulated():
        ours[name] = max(ours.get(name, 0), values.max())
    assert theirs.keys() - ours.keys() == {"DCGM_FI_PROF_DRAM_ACTIVE"}
    assert ours["DCGM_FI_DEV_FB_TOTAL"] == theirs["DCGM_FI_DEV_FB_TOTAL"]
    for field in ("FB_USED", "FB_FREE", "POWER_USAGE", "TOTAL_ENERGY_CONSUMPTION"):
        assert 0.1 < ours[f"DCGM_FI_DEV_{field}"] / theirs[f"DCGM_FI_DEV_{field}"] < 10
    assert ours["DCGM_FI_DEV_GPU_UTIL"] == 100 > max(each.value for each in real(10) if "UTIL" in each.name) > 1
    assert ours["DCGM_FI_PROF_GR_ENGINE_ACTIVE"] == 1 > max(each.value for each in real(8) if "PROF" in each.name) > 0.9
    oldest = {name for name, *_ in simulated(names="1.x")}
    assert {"dcgm_gpu_utilization", "dcgm_fi_prof_gr_engine_active"} <= oldest & {
        each.name for each in real(6) + real(7)
    }


def test_kube_state_metrics_has_no_label_that_the_real_one_lacks():
    theirs, target = real(14) + real(15), {"job", "instance", "service"}
    for name, labels, _, _ in (each for each in simulated() if each[0].startswith("kube_")):
        own = {
            key
            for key, value in labels.items()
            if value not in ("monitoring", "kube-state-metrics", "kube-state-metrics-0")
        }
        assert any(each.name == name and own - target <= each.labels.keys() for each in theirs), name
