{{/* `make manifests` writes this file from gpuledger/workloads. Do not edit it. */}}

{{/* Job objects by API group. */}}
{{- define "gpuledger.jobResources" -}}
apps: [deployments, statefulsets]
argoproj.io: [workflows]
batch: [jobs, cronjobs]
batch.volcano.sh: [jobs]
jobset.x-k8s.io: [jobsets]
kai.alibabacloud.com: [trainingjobs]
kubeflow.org: [tfjobs, pytorchjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs, notebooks]
leaderworkerset.x-k8s.io: [leaderworkersets]
ray.io: [rayclusters, rayjobs, rayservices]
sparkoperator.k8s.io: [sparkapplications]
trainer.kubeflow.org: [trainjobs]
{{- end }}

{{/* Rules to read the objects that a job takes its pod templates from. */}}
{{- define "gpuledger.tenantTemplateRules" -}}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [list, watch]}
{{- end }}

{{/* The same, with those that have no namespace. */}}
{{- define "gpuledger.operatorTemplateRules" -}}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [list, watch]}
{{- end }}

{{/* What reclaiming reads beside the audit, also in a dry run: which Deployment owns a pod. */}}
{{- define "gpuledger.reclaimReadRules" -}}
- {apiGroups: [apps], resources: [replicasets], verbs: [list]}
{{- end }}

{{/* Rules to stop idle jobs. */}}
{{- define "gpuledger.reclaimRules" -}}
- {apiGroups: [apps], resources: [deployments/scale, statefulsets/scale], verbs: [patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [patch]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch]}
- {apiGroups: [kubeflow.org], resources: [tfjobs, pytorchjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs, notebooks], verbs: [patch]}
- {apiGroups: [ray.io], resources: [rayjobs], verbs: [patch]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [patch]}
{{- end }}

{{/* CEL: whether a pod may be a member of a training job. */}}
{{- define "gpuledger.memberCondition" -}}
(has(object.metadata.labels) && (
  ['training.kubeflow.org/job-name', 'mpi_job_name', 'mpi-job-name', 'tf-job-name', 'pytorch-job-name',
   'jobset.sigs.k8s.io/jobset-name', 'leaderworkerset.sigs.k8s.io/name', 'ray.io/cluster',
   'ray.io/originated-from-crd', 'volcano.sh/job-name', 'spark-role'].exists(key, key in object.metadata.labels) ||
  ('group-name' in object.metadata.labels && object.metadata.labels['group-name'] == 'kubeflow.org') ||
  ('app' in object.metadata.labels && object.metadata.labels['app'] == 'tf-horovod'))) ||
(has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner,
  owner.apiVersion.startsWith('kubeflow.org/') || owner.apiVersion.startsWith('kai.alibabacloud.com/')))
{{- end }}

{{/* CEL: whether the resource `name` looks like a GPU. */}}
{{- define "gpuledger.looksLikeGpu" -}}
name.matches('(?i)gpu|vram|(^|[^a-z0-9])(v?cuda|(mig|mps|g?[abhlpv][124]00|[hb]20|a(10g?|16|30|40|800)|h800|l40?s?|t4|g?b300|rtx[a-z0-9]*|tesla|geforce|quadro|radeon)($|[^a-z0-9]))|^nvidia.com.(grid|nvidia|[a-z]{2}[0-9]{3}[a-z]*)_')
&& !name.matches('(?i)rdma|gpu.?direct|infiniband|nvswitch|compute.?domain|network|gpu.net|monitoring|audio|gpuledger|(^|[^a-z0-9])(roce|ib|nics?|efa|imex|gdr|gds|hostdev|no.?gpu|non.?gpu)[0-9]*($|[^a-z0-9])')
{{- end }}

{{/* CEL: whether the annotation `name` of `p` may ask for a GPU. */}}
{{- define "gpuledger.annotationAsks" -}}
name.matches('(?i)gpu|vram|(^|[^a-z0-9])(v?cuda|(mig|mps|g?[abhlpv][124]00|[hb]20|a(10g?|16|30|40|800)|h800|l40?s?|t4|g?b300|rtx[a-z0-9]*|tesla|geforce|quadro|radeon)($|[^a-z0-9]))|^nvidia.com.(grid|nvidia|[a-z]{2}[0-9]{3}[a-z]*)_')
&& !name.matches('(?i)rdma|gpu.?direct|infiniband|nvswitch|compute.?domain|network|gpu.net|monitoring|audio|gpuledger|(^|[^a-z0-9])(roce|ib|nics?|efa|imex|gdr|gds|hostdev|no.?gpu|non.?gpu)[0-9]*($|[^a-z0-9])')
&& !name.matches('(?i)(^|[^a-z])(index|indexes|idx|ids?|uuids?|minor|major|time|timestamp|timeout|interval|seconds|minutes|hours|port|version|revision|generation|driver|capability|type|model|product|policy|priority|weight|threshold|price|cost|budget|hash|checksum|enabled|present)($|[^a-z])|total|of.?job|per.?job')
&& p.metadata.annotations[name].matches('^[0.]*[1-9][0-9A-Za-z.%/ ]{0,11}$')
{{- end }}

{{/* The pod annotations that are ours. */}}
{{- define "gpuledger.podKeys" -}}
["gpuledger.io/job","gpuledger.io/job-kind","gpuledger.io/role","gpuledger.io/index","gpuledger.io/scheduler","gpuledger.io/queue","gpuledger.io/app-id","gpuledger.io/gang","gpuledger.io/user","gpuledger.io/team","gpuledger.io/gpu-count","gpuledger.io/gpu-sharing","gpuledger.io/gpu-mig-profile","gpuledger.io/gpu-replicas","gpuledger.io/gpu-share","gpuledger.io/gpu-requests"]
{{- end }}
