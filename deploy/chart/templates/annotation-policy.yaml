{{- if and .Values.webhook.enabled .Values.protectAnnotations (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := include "gpuledger.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-annotations
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      {{- include "gpuledger.namespaceSelector" . | nindent 6 }}
    resourceRules:
      # A status update can change annotations too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
      {{- range $group, $resources := include "gpuledger.jobResources" . | fromYaml }}
      - {apiGroups: [{{ $group }}], apiVersions: ["*"], resources: {{ toJson $resources }}, operations: [UPDATE]}
      {{- end }}
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  validations:
    - message: gpuledger.io annotations are set at admission and cannot be changed
      # A job object may lose its note of the submitter, since `kubectl replace` drops it.
      expression: >-
        request.kind.kind == 'Pod'
        ? {{ include "gpuledger.podKeys" . }}.all(key,
            key in variables.after
            ? key in variables.before && variables.before[key] == variables.after[key]
            : !(key in variables.before))
        : ['gpuledger.io/user'].all(key,
            !(key in variables.after) || (key in variables.before && variables.before[key] == variables.after[key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-annotations
spec:
  policyName: {{ $name }}-annotations
  validationActions: [Deny]
{{- end }}
