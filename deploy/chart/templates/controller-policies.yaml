{{- $values := include "gpuledger.controllerValues" . | fromJson }}
{{- if and $values.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := include "gpuledger.name" . }}
{{- $isController := printf "request.userInfo.username == 'system:serviceaccount:%s:%s-controller'" .Release.Namespace $name }}
{{- if dig "usages" true $values.admissionPolicies }}
# RBAC cannot take a right away from a namespace's owner who has a wildcard Role. What removes a namespace, collects
# garbage or restores a backup has its rights in the whole cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-usages
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [gpuledger.io], apiVersions: ["*"], resources: [gpuusages], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: not-the-controller
      expression: "!({{ $isController }})"
  validations:
    - message: a GPUUsage is written by gpuledger's controller, and a right in one namespace is not enough to change it
      reason: Forbidden
      expression: >-
        (request.operation == 'CREATE' ? ['create']
          : request.operation == 'UPDATE' ? ['patch', 'update'] : ['delete', 'deletecollection'])
        .exists(verb, authorizer.group('gpuledger.io').resource('gpuusages').check(verb).allowed())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-usages
spec:
  policyName: {{ $name }}-usages
  validationActions: [Deny]
{{- end }}
{{- if and (eq $values.reclaim "on") (dig "reclaim" true $values.admissionPolicies) }}
---
# The right to patch a job would also let the controller's account run any image under any account of that namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-reclaim
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range include "gpuledger.reclaimRules" . | fromYamlArray }}
      {{- if or (has "patch" .verbs) (has "update" .verbs) }}
      - {apiGroups: {{ toJson .apiGroups }}, apiVersions: ["*"], resources: {{ toJson .resources }}, operations: [UPDATE]}
      {{- end }}
      {{- end }}
  matchConditions:
    - name: the-controller
      expression: {{ $isController | quote }}
  variables:
    {{- range $side, $object := dict "new" "object" "old" "oldObject" }}
    - {name: {{ $side }}Metadata, expression: "dyn({{ $object }}.metadata)"}
    - {name: {{ $side }}Annotations, expression: "dyn({{ $object }}).metadata.?annotations.orValue({})"}
    - {name: {{ $side }}Spec, expression: "dyn({{ $object }}).?spec.orValue({})"}
    - {name: {{ $side }}RunPolicy, expression: "dyn({{ $object }}).?spec.?runPolicy.orValue({})"}
    {{- end }}
    {{- range $part := list "Metadata" "Annotations" "Spec" "RunPolicy" }}
    - name: changed{{ $part }}
      expression: >-
        variables.old{{ $part }}.filter(key, !(key in variables.new{{ $part }})) +
        variables.new{{ $part }}.filter(key,
          !(key in variables.old{{ $part }}) || variables.old{{ $part }}[key] != variables.new{{ $part }}[key])
    {{- end }}
  validations:
    - message: gpuledger's controller may stop jobs only in a namespace that has the annotation gpuledger.io/reclaim-after
      reason: Forbidden
      expression: >-
        has(namespaceObject.metadata.annotations) && 'gpuledger.io/reclaim-after' in namespaceObject.metadata.annotations
    - message: >-
        gpuledger's controller may only stop a job, and this changes more. If a mutating webhook of the cluster added
        the rest, have it skip the controller's account, or set controller.admissionPolicies.reclaim=false
      reason: Forbidden
      expression: >-
        variables.changedMetadata.all(key, key in ['annotations', 'managedFields', 'generation', 'resourceVersion']) &&
        variables.changedAnnotations.all(key, key == 'kubeflow-resource-stopped' && key in variables.newAnnotations) &&
        variables.changedRunPolicy.all(key, key == 'suspend' && variables.newRunPolicy.?suspend.orValue(false)) &&
        variables.changedSpec.all(key,
          key == 'runPolicy' ||
          (key == 'suspend' && variables.newSpec.?suspend.orValue(false)) ||
          (key == 'replicas' && variables.newSpec.?replicas.orValue(0) == 0))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-reclaim
spec:
  policyName: {{ $name }}-reclaim
  validationActions: [Deny]
{{- end }}
{{- end }}
