{{- if .Values.webhook.enabled }}
{{- $name := include "gpuledger.name" . }}
{{- $selfManaged := eq .Values.certificates.mode "self-managed" }}
{{ include "gpuledger.account" (list . "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-webhook
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  {{- if .Values.yunikorn.url }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- end }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  {{- if .Values.sidecar.enabled }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  {{- end }}
  {{- if include "gpuledger.givesAdvice" . }}
  - {apiGroups: [gpuledger.io], resources: [gpuusages], verbs: [list, watch]}
  {{- end }}
  {{- include "gpuledger.jobRules" (list "get" "list" "watch") | trim | nindent 2 }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch{{ if $selfManaged }}, update{{ end }}]
{{- if $selfManaged }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpuledger.metadata" (list . "webhook") | nindent 2 }}
rules:
  # It creates the Secret by server-side apply, where `create` can be held to a name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "gpuledger.secretName" . }}]
    verbs: [get, list, watch, create, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpuledger.metadata" (list . "webhook") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-webhook}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-webhook, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
