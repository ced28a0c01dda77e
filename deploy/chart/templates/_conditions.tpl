{{/*
CEL that lets through all that the webhook would annotate, and no ordinary CPU pod. An expression that fails skips the
webhook without a word, so every optional field is guarded. tests/control_plane holds these to the code.
*/}}

{{/* Whether `p`, a pod or a pod template, may ask for a GPU. */}}
{{- define "gpuledger.asksForGpu" -}}
has(p.spec) && (
  (has(p.spec.resourceClaims) && size(p.spec.resourceClaims) > 0) ||
  (p.spec.containers + (has(p.spec.initContainers) ? p.spec.initContainers : [])).exists(c,
    has(c.resources) &&
    [has(c.resources.limits) ? c.resources.limits : {}, has(c.resources.requests) ? c.resources.requests : {}].exists(r,
      r.exists(name,
        name.contains('/') && (name.startsWith('nvidia.com/mig-') || {{ include "gpuledger.looksLikeGpu" . }})
        {{- with .Values.conventions.gpuResources }} || name in {{ toJson . }}{{ end }})))) ||
(has(p.metadata) && has(p.metadata.annotations) && p.metadata.annotations.exists(name,
  name in ['gpu-fraction', 'gpu-memory'] || {{ include "gpuledger.annotationAsks" . }}))
{{- end }}

{{- define "gpuledger.podCondition" -}}
[object].exists(p, {{ include "gpuledger.asksForGpu" . }}) ||
{{ include "gpuledger.memberCondition" . }} ||
(has(object.metadata.annotations) &&
  {{ include "gpuledger.podKeys" . }}.exists(key, key in object.metadata.annotations))
{{- end }}

{{/* Every custom kind of job; of the core kinds, those whose pods may ask for a GPU. */}}
{{- define "gpuledger.jobCondition" -}}
!(request.kind.group in ['apps', 'batch']) ||
[request.kind.kind == 'CronJob' ? object.spec.jobTemplate.spec.template : object.spec.template].exists(p,
  {{ include "gpuledger.asksForGpu" . }}) ||
(has(object.metadata.annotations) && 'gpuledger.io/user' in object.metadata.annotations)
{{- end }}
