{{- $values := include "gpuledger.controllerValues" . | fromJson }}
{{- if $values.enabled }}
{{- $name := include "gpuledger.name" . }}
{{- $controller := list . "controller" }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (print $name "-controller") "namespace" .Release.Namespace) | toJson }}
{{ include "gpuledger.account" $controller }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller
rules:
  - {apiGroups: [gpuledger.io], resources: [gpuusages], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}
  {{- range $group, $resources := include "gpuledger.jobResources" . | fromYaml }}
  - {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: [get, list, watch]}
  {{- end }}
  # What a job's request and queue are worked out from.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses]
    verbs: [list, watch]
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [list, watch]}
  {{- include "gpuledger.operatorTemplateRules" . | nindent 2 }}
  {{- if ne $values.reclaim "off" }}
  {{- include "gpuledger.reclaimReadRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpuledger.metadata" $controller | nindent 2 }}
rules:
  # It creates the Lease by server-side apply, where `create` can be held to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpuledger-controller]
    verbs: [get, create, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpuledger.metadata" $controller | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-controller}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    # And through `view` to `edit` and `admin`.
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [gpuledger.io], resources: [gpuusages], verbs: [get, list, watch]}
{{- with $values.pluginConfig }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-plugin-config
  namespace: {{ dir . | quote }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ base . | quote }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-plugin-config
  namespace: {{ dir . | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-plugin-config}
subjects: {{ $subjects }}
{{- end }}
{{- if eq $values.reclaim "on" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-reclaim
rules:
  {{- include "gpuledger.reclaimRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-reclaim
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-reclaim}
subjects: {{ $subjects }}
{{- end }}
{{- end }}
