import json

import pytest

from tests.testbed.cases import job_object, spark, workflow
from tests.testbed.objects import GPU, claim, claims_of, container, deployment, obj, template

ARGO, KSERVE = "argoproj.io/v1alpha1", "serving.kserve.io/v1beta1"
TWO = template(container(gpus=2))
MAIN = {"container": {"image": "x"}}


def patch(amount, resource=GPU):
    return json.dumps({"containers": [{"name": "main", "resources": {"limits": {resource: amount}}}]})


def parameters(**values):
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def calling(*amounts, **callee):
    tasks = [{"arguments": parameters(n=amount), **(callee or {"template": "fit"})} for amount in amounts]
    return {"name": "all", "dag": {"tasks": tasks}}


def predictor(**fields):
    return job_object(KSERVE, "InferenceService", predictor=fields)


FIT = {"name": "fit", "inputs": parameters(n="1"), "podSpecPatch": patch("{{inputs.parameters.n}}"), **MAIN}
LIBRARY = obj(ARGO, "WorkflowTemplate", "lib", namespace="", spec={"templates": [FIT], "entrypoint": "fit"})
FROM_LIBRARY = workflow(calling("3", templateRef={"name": "lib", "template": "fit"}), entrypoint="all")
VLLM = obj(KSERVE, "ClusterServingRuntime", "v", namespace="", spec={"containers": [container("kserve-container", 4)]})
CLIQUES = {
    "cliques": [{"name": name, "spec": {"replicas": 3, "podSpec": TWO["spec"]}} for name in "ab"],
    "podCliqueScalingGroups": [{"cliqueNames": ["b"], "replicas": 2}],
}
SETTINGS = {"spark.executor.resource.gpu.amount": "2", "spark.executor.resource.gpu.vendor": "nvidia.com"}
CLAIM = claim("t", is_template=True)
TOTALS = {
    "a parameter's default": ([workflow(FIT)], 1),
    "the largest of its callers' arguments": ([workflow(FIT, calling("2", "8", "4"), entrypoint="all")], 8),
    "the entry point's arguments": ([workflow(FIT, entrypoint="fit", arguments=parameters(n=6))], 6),
    "a step's patch over the workflow's": ([workflow(FIT, podSpecPatch=patch(5))], 1),
    "a patch over the container": ([workflow({"container": container(gpus=1), "podSpecPatch": patch(0)})], 0),
    "an argument from an earlier step": ([workflow(FIT, calling("{{tasks.a.outputs.result}}"))], None),
    "a whole patch from an earlier step": ([workflow({"podSpecPatch": "{{inputs.parameters.p}}", **MAIN})], None),
    "only memory from an earlier step": ([workflow({"podSpecPatch": patch("{{item}}", "memory"), **MAIN})], 0),
    "a slip in a patch": ([workflow({"podSpecPatch": patch(2).replace("limits", "limit"), **MAIN})], None),
    "a step that calls itself": ([workflow(calling("{{inputs.parameters.n}}", template="all"), FIT)], 1),
    "a step from a WorkflowTemplate": ([FROM_LIBRARY, LIBRARY], 3),
    "a step from one that is not here": ([FROM_LIBRARY], None),
    "a whole WorkflowTemplate": (
        [job_object(ARGO, "Workflow", workflowTemplateRef={"name": "lib"}, arguments=parameters(n="7")), LIBRARY],
        7,
    ),
    "CronWorkflow": ([job_object(ARGO, "CronWorkflow", workflowSpec={"templates": [FIT, calling("2", "3")]})], 3),
    "Spark's own settings": ([spark(sparkConf=SETTINGS, executor={"instances": 3})], 6),
    "Rollout": ([job_object(ARGO, "Rollout", replicas=3, template=TWO)], 6),
    "a Rollout of a Deployment": (
        [job_object(ARGO, "Rollout", replicas=3, workloadRef={"name": "d"}), deployment("d", container(gpus=1))],
        3,
    ),
    "Knative": (
        [
            job_object(
                "serving.knative.dev/v1",
                "Service",
                template=TWO | {"metadata": {"annotations": {"autoscaling.knative.dev/min-scale": "4"}}},
            )
        ],
        8,
    ),
    "KServe, scaled to zero": ([predictor(minReplicas=0, containers=[container(gpus=2)])], 2),
    "KServe, with its runtime's GPUs": ([predictor(model={"runtime": "v"}), VLLM], 4),
    "KServe, without that runtime": ([predictor(model={"runtime": "v"})], None),
    "KServe on several nodes": ([predictor(model=container(gpus=1), workerSpec={"pipelineParallelSize": 2})], None),
    "Grove": ([job_object("grove.io/v1alpha1", "PodCliqueSet", replicas=2, template=CLIQUES)], 36),
    "replicas of a template": ([job_object("acme.io/v1", "CloneSet", replicas=3, template=TWO)], 6),
    "replicas with a claim": (
        [
            job_object(
                "acme.io/v1", "CloneSet", replicas=3, template=template(container(), resourceClaims=claims_of(CLAIM))
            ),
            CLAIM,
        ],
        3,
    ),
    "replica specs": ([job_object("acme.io/v1", "MXJob", mxReplicaSpecs={"W": {"replicas": 2, "template": TWO}})], 4),
    "a template and no count": ([job_object("acme.io/v1", "Sweep", trials=9, template=TWO)], None),
    "a second template": ([job_object("acme.io/v1", "Pair", replicas=3, template=TWO, templates=[TWO])], None),
}


@pytest.mark.parametrize(("objects", "total"), TOTALS.values(), ids=TOTALS)
def test_a_total_is_right_or_not_known(explain, objects, total):
    shown = explain(objects, "-o", "json")
    found = shown.json()[0]
    assert (found["requestGPUs"], shown.status) == (total, 0)
    assert found["notes"] if total is None else not shown.err
