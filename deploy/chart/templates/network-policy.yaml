{{- if .Values.networkPolicy.enabled }}
{{- range $component := list "webhook" "reader" }}
{{- if (get $.Values $component).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpuledger.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpuledger.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      from: {{ toJson $.Values.networkPolicy.metricsFrom }}
    {{- if eq $component "webhook" }}
    - ports: [{port: https}]
      from: {{ toJson $.Values.networkPolicy.reviewsFrom }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
