{{- if .Values.networkPolicy.enabled }}
{{- range $component := list "webhook" "reader" "controller" }}
{{- if (get $.Values $component | default dict).enabled }}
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
    {{- if and (eq $component "reader") ($.Values.controller).enabled }}
    - ports: [{port: metrics}]
      from:
        - podSelector:
            matchLabels:
              {{- include "gpuledger.selector" (list $ "controller") | nindent 14 }}
    {{- end }}
    {{- if eq $component "webhook" }}
    - ports: [{port: https}]
      from: {{ toJson $.Values.networkPolicy.reviewsFrom }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
