{{/*
The controller's values, as JSON. After `helm upgrade --reuse-values` from a release that had no controller, Helm gives
none of their defaults, and a template cannot read values.yaml. So they are repeated here, and a test compares the two.
*/}}
{{- define "gpuledger.controllerValues" -}}
{{- $values := include "gpuledger.controllerDefaults" . | fromYaml }}
{{- range $key, $given := .Values.controller }}
{{- $_ := set $values $key $given }}
{{- end }}
{{- /* YAML reads a bare on or off as a boolean. */}}
{{- if kindIs "bool" $values.reclaim }}
{{- $_ := set $values "reclaim" (ternary "on" "off" $values.reclaim) }}
{{- end }}
{{- toJson $values }}
{{- end }}

{{- define "gpuledger.controllerDefaults" -}}
replicas: 1
interval: 1m
keepFor: 7d
advice: true
notify: {}
alertmanager: {}
reclaim: dry-run
reclaimGrace: 1h
reclaimPerHour: 10
admissionPolicies: {}
prometheus: {}
resources:
  requests: {cpu: 100m, memory: 320Mi}
  limits: {memory: 1Gi}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
{{- end }}

{{/* Not empty if the webhook gives advice from receipts. */}}
{{- define "gpuledger.givesAdvice" -}}
{{- $values := include "gpuledger.controllerValues" . | fromJson }}
{{- if and $values.enabled $values.advice }}true{{ end }}
{{- end }}
