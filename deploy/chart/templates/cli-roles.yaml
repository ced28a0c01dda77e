{{- $name := include "gpuledger.name" . }}
# For people who use the CLI. The chart binds neither (docs/security.md).
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-tenant
rules:
  - {apiGroups: [""], resources: [pods, events], verbs: [list, watch]}
  # Reaches the sidecars in the tenant's own pods.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [list, watch]}
  {{- if (.Values.controller).enabled }}
  - {apiGroups: [gpuledger.io], resources: [gpuusages], verbs: [get, list, watch]}
  {{- end }}
  {{- include "gpuledger.tenantTemplateRules" . | nindent 2 }}
  {{- include "gpuledger.jobRules" (list "list" "watch") | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-operator
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces, services, events], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, workloads], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  {{- if (.Values.controller).enabled }}
  - {apiGroups: [gpuledger.io], resources: [gpuusages], verbs: [get, list, watch]}
  # For `gpuledger doctor`: whether a replica is active, and whether it has the rights that its settings need.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuledger-controller], verbs: [get, list]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
  {{- include "gpuledger.operatorTemplateRules" . | nindent 2 }}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
  {{- include "gpuledger.jobRules" (list "list" "watch") | trim | nindent 2 }}
---
# Bound in a namespace, it reaches what runs there: gpuledger's readers, Prometheus, YuniKorn, or the device plugin's
# configuration.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-sources
rules:
  - {apiGroups: [""], resources: [pods/proxy, services/proxy, configmaps], verbs: [get]}
  # They say why a reader's pod was refused, or does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
