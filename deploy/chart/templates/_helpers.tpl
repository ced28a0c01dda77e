{{- define "gpuledger.name" -}}
{{ ternary .Release.Name (printf "%s-gpuledger" .Release.Name) (contains "gpuledger" .Release.Name) | trunc 45 | trimSuffix "-" }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "gpuledger.selector" -}}
app.kubernetes.io/name: gpuledger
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The name, namespace and labels of a component's object. */}}
{{- define "gpuledger.metadata" -}}
name: {{ include "gpuledger.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "gpuledger.selector" . | nindent 2 }}
{{- end }}

{{- define "gpuledger.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "gpuledger.secretName" -}}
{{- if eq .Values.certificates.mode "secret" -}}
{{ required "certificates.secretName is needed when certificates.mode is secret" .Values.certificates.secretName }}
{{- else -}}
{{ include "gpuledger.name" . }}-webhook-{{ ternary "tls" "cert" (eq .Values.certificates.mode "self-managed") }}
{{- end -}}
{{- end }}

{{- define "gpuledger.commonArgs" -}}
- --log-level={{ .Values.logLevel }}
{{- range $name, $values := .Values.conventions }}
{{- with $values }}
- {{ printf "--%s=%s" (kebabcase $name) (join "," .) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the root context and a component's values. */}}
{{- define "gpuledger.placement" -}}
enableServiceLinks: false
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
{{- with (last .).priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the root context and a port. Gives a map, as JSON. */}}
{{- define "gpuledger.scrapeAnnotations" -}}
{{- $metrics := (first .).Values.metrics -}}
{{- if and $metrics.scrapeAnnotations (not $metrics.podMonitor) (not $metrics.serviceMonitor) -}}
{{ dict "prometheus.io/scrape" "true" "prometheus.io/port" (last .) | toJson }}
{{- else -}}
{}
{{- end -}}
{{- end }}

{{- define "gpuledger.namespaceSelector" -}}
matchExpressions:
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ concat (list "kube-system" .Release.Namespace) .Values.webhook.excludeNamespaces | uniq | toJson }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "gpuledger.account" -}}
{{- $name := printf "%s-%s" (include "gpuledger.name" (first .)) (last .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuledger.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* Rules to read what a job is made of. Takes the verbs. */}}
{{- define "gpuledger.jobRules" -}}
{{- $others := dict "resource.k8s.io" (list "resourceclaims" "resourceclaimtemplates") "scheduling.volcano.sh" (list "podgroups") -}}
{{- range $group, $resources := include "gpuledger.jobResources" . | fromYaml | merge $others }}
- {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: {{ toJson $ }}}
{{- end }}
{{- end }}

{{/* A flag as an item of `args`. The kubelet expands $(NAME), and reads $$ as $. */}}
{{- define "gpuledger.arg" -}}
- {{ replace "$" "$$" . | toJson }}
{{- end }}

{{/* These three take a component's `prometheus` values, and give a list. */}}
{{- define "gpuledger.prometheusAccessFlags" -}}
{{- if .tokenSecret }}
- --prometheus-token=@/prometheus-token/token
{{- end }}
{{- if .caSecret }}
- --prometheus-ca=/prometheus-ca/ca.crt
{{- end }}
{{- range $key, $value := .headers }}
- {{ printf "--prometheus-header=%s=%s" $key $value | toJson }}
{{- end }}
{{- end }}

{{- define "gpuledger.prometheusMounts" -}}
{{- if .tokenSecret }}
- {name: prometheus-token, mountPath: /prometheus-token, readOnly: true}
{{- end }}
{{- if .caSecret }}
- {name: prometheus-ca, mountPath: /prometheus-ca, readOnly: true}
{{- end }}
{{- end }}

{{- define "gpuledger.prometheusVolumes" -}}
{{- with .tokenSecret }}
- name: prometheus-token
  secret: {secretName: {{ quote . }}, items: [{key: token, path: token}]}
{{- end }}
{{- with .caSecret }}
- name: prometheus-ca
  secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "gpuledger.spread" -}}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "gpuledger.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "gpuledger.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpuledger.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpuledger.selector" . | nindent 6 }}
{{- end }}
