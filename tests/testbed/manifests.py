"""Manifests with a slip in them. tests/control_plane holds `explain` and the API server to the same cases."""

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: p
spec:
  containers:
  - name: c
    image: x
    resources:
      limits:
        nvidia.com/gpu: 1
"""
JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: j
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: c, image: x, resources: {limits: {nvidia.com/gpu: 1}}}
"""
JSON = """\
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "annotations": {"a": "}\\":{"}},
 "spec": {"containers": [{"name": "c", "image": "x", "resources": {
  "limits": {"nvidia.com/gpu": 1},
  "requests": {}}}]}}
"""

# With the line and the cause that `explain` gives.
REFUSED = {
    "limit": (
        POD.replace("limits", "limit"),
        "11: nvidia.com/gpu in spec.containers[0].resources.limit is not counted: "
        "limit is not a field; did you mean limits?",
    ),
    "limit in JSON": (JSON.replace("limits", "limit"), "3: nvidia.com/gpu in spec.containers[0].resources.limit is"),
    "a capital": (POD.replace("resources", "Resources"), "did you mean resources?"),
    "two letters swapped": (JOB.replace("    spec", "    sepc"), "did you mean spec?"),
    "container": (JOB.replace("containers", "container"), "did you mean containers?"),
    "on the pod": (
        POD.replace("    resources:\n      limits:\n      ", "  resources:\n    limits:\n    "),
        "it belongs in spec.containers[].resources.limits",
    ),
    "no pod spec": (JOB.replace("    spec:\n", ""), "it belongs in spec.template.spec.containers[].resources.limits"),
    "no vendor": (POD.replace("nvidia.com/", ""), "did you mean nvidia.com/gpu?"),
    "no limit": (POD.replace("limits", "requests"), "11: nvidia.com/gpu is in requests alone"),
    "a request that differs": (POD + "      requests: {nvidia.com/gpu: 0}\n", "12: nvidia.com/gpu is 0 in requests"),
    "a claim that the pod lacks": (POD + "      claims: [{name: g}]\n", "12: the claim g is not among"),
    "a kind in lower case": (
        JOB.replace("Job", "job"),
        "1: job of batch/v1 is not a known kind; did you mean Job of batch/v1? "
        "(not counted: nvidia.com/gpu on line 11)",
    ),
    "no group": (JOB.replace("batch/", ""), "did you mean Job of batch/v1?"),
    "a version that is not served": (JOB.replace("/v1", "/v2"), "did you mean Job of batch/v1?"),
    "a misspelt count": (JOB.replace("parallelism", "paralelism"), "6: paralelism is not a field"),
    "another kind's count": (JOB.replace("parallelism", "replicas"), "6: a Job has no replicas"),
    "a misplaced count": (JOB + "      parallelism: 4\n", "12: parallelism has no effect here"),
    "a quoted count": (JOB.replace(": 2", ': "2"'), "6: parallelism is text"),
    "a parameter": (POD.replace("gpu: 1", "gpu: ${GPUS}"), "fill in the template first"),
}
# The API server takes these, and the pod gets no GPU.
LOST = {
    "a plural": (POD.replace("/gpu", "/gpus"), "did you mean nvidia.com/gpu?"),
    "no amount": (POD.replace("gpu: 1", "gpu:"), "it has no amount"),
    "KAI's fraction, misspelt": (
        POD.replace("name: p", "name: p\n  annotations: {gpu_fraction: '0.5'}").replace("nvidia.com/gpu", "cpu"),
        "did you mean gpu-fraction?",
    ),
    "KAI's fraction as a label": (
        POD.replace("name: p", "name: p\n  labels: {gpu-fraction: '0.5'}").replace("nvidia.com/gpu", "cpu"),
        "5: gpu-fraction in metadata.labels is not counted",
    ),
}
# With the GPUs that kubectl sends, and the warning.
REPEATED = {
    "an amount": (POD + "        nvidia.com/gpu: 3\n", 3, "12: the key 'nvidia.com/gpu' is on line 11 too"),
    "a map": (POD + "      limits: {cpu: 1}\n", 0, "11: nvidia.com/gpu in spec.containers[0].resources.limits is not"),
    "a map in JSON": (JSON.replace("requests", "limits"), 0, "the duplicate key limits on line 4 overwrites it"),
    "something else": (POD + "    image: z\n", 1, "12: the key 'image' is on line 8 too"),
    "a merge below": (POD + "        <<: {nvidia.com/gpu: 5}\n", 5, "11: nvidia.com/gpu in"),
}
