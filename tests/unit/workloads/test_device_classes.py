import pytest
import yaml

from gpuledger.workloads.conventions import BUILT_IN
from gpuledger.workloads.jobs import describe_job
from gpuledger.workloads.kinds import KnownObjects
from gpuledger.workloads.nodes import NO_NODES
from tests.testbed.simulated import CAPTURES


def documents(name):
    return list(yaml.safe_load_all((CAPTURES / f"failing/explain-{name}.yaml").read_text()))


def job_of(objects):
    return describe_job(objects[-1], KnownObjects(objects), NO_NODES, BUILT_IN)


def test_a_compute_domains_template_is_no_gpu():
    objects = documents("compute-domain")
    assert (job_of(objects).devices, job_of(objects[1:]).devices) == (8, None)


def test_top_counts_by_the_clusters_classes_and_compute_domains(cli, connect):
    objects = documents("compute-domain") + documents("own-device-class")
    for each in objects:
        each["metadata"] |= {"namespace": "team-a" * (each["kind"] != "DeviceClass"), "uid": each["metadata"]["name"]}
    connect(objects)
    shown = cli("top", "job", "-o", "json").json()
    assert {each["name"]: each["requestGPUs"] for each in shown} == {"pretrain": 8, "fit": 2}


SELECTORS = {
    "device.driver == 'gpu.nvidia.com'": 2,
    '"gpu.nvidia.com" == device.driver && device.attributes["gpu.nvidia.com"].type == "gpu"': 2,
    "device.driver in ['gpu.nvidia.com']": 2,
    "device.driver == 'compute-domain.nvidia.com'": 0,
    "device.driver != 'gpu.nvidia.com'": 0,
}


@pytest.mark.parametrize(("expression", "expected"), SELECTORS.items())
def test_a_class_that_selects_nvidias_driver_is_for_gpus(expression, expected):
    objects = documents("own-device-class")
    objects[0]["spec"]["selectors"][0]["cel"]["expression"] = expression
    assert job_of(objects).devices == expected
