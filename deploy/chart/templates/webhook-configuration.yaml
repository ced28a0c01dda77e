{{- if .Values.webhook.enabled }}
{{- $name := include "gpuledger.name" . }}
{{- $mode := .Values.certificates.mode }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpuledger.selector" (list . "webhook") | nindent 4 }}
    gpuledger.io/certificates: {{ $mode }}
  {{- if eq $mode "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-webhook
  {{- end }}
webhooks:
  {{- range ternary (list "pods" "jobs") (list "pods") .Values.webhook.recordSubmitter }}
  - name: {{ . }}.gpuledger.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    clientConfig:
      service: {name: {{ $name }}-webhook, namespace: {{ $.Release.Namespace | quote }}, path: /mutate, port: 443}
      {{- if eq $mode "secret" }}
      caBundle: {{ required "certificates.caBundle is needed when certificates.mode is secret" $.Values.certificates.caBundle | b64enc }}
      {{- end }}
    namespaceSelector:
      {{- include "gpuledger.namespaceSelector" $ | nindent 6 }}
    {{- if eq . "pods" }}
    # A later webhook may set the scheduler, or add the GPU request itself.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: gpu-pod-or-member-of-a-training-job
        expression: |-
          {{- include "gpuledger.podCondition" $ | nindent 10 }}
    {{- else }}
    rules:
      {{- range $group, $resources := include "gpuledger.jobResources" $ | fromYaml }}
      - {apiGroups: [{{ $group }}], apiVersions: ["*"], resources: {{ toJson $resources }}, operations: [CREATE], scope: Namespaced}
      {{- end }}
    matchConditions:
      - name: may-ask-for-a-gpu
        expression: |-
          {{- include "gpuledger.jobCondition" $ | nindent 10 }}
    {{- end }}
  {{- end }}
{{- end }}
