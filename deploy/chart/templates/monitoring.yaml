{{- $metrics := .Values.metrics }}
{{- if and $metrics.podMonitor $metrics.serviceMonitor }}
{{- fail "choose metrics.podMonitor or metrics.serviceMonitor: with both, every series would be scraped twice" }}
{{- end }}
{{- if or $metrics.podMonitor $metrics.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: {{ ternary "PodMonitor" "ServiceMonitor" $metrics.podMonitor }}
metadata:
  {{- include "gpuledger.metadata" (list . "metrics") | nindent 2 }}
    {{- with $metrics.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  {{ ternary "podMetricsEndpoints" "endpoints" $metrics.podMonitor }}:
    - port: metrics
      interval: {{ $metrics.interval }}
      # Or the workload's namespace, pod and container would become exported_namespace and so on.
      honorLabels: true
      # The reader's own would land on every series that has none, such as a card's.
      relabelings:
        - {action: labeldrop, regex: namespace|pod|container}
{{- end }}
{{- /* No Service can select the pods of every namespace, so sidecars have a PodMonitor with either choice. */}}
{{- if and (or $metrics.podMonitor $metrics.serviceMonitor) .Values.sidecar.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "gpuledger.metadata" (list . "sidecars") | nindent 2 }}
    {{- with $metrics.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  namespaceSelector: {any: true}
  selector: {}
  # A sidecar has about 20 series for each container on each card.
  sampleLimit: 5000
  podMetricsEndpoints:
    - port: gpuledger
      interval: {{ $metrics.interval }}
      # A tenant controls this endpoint. So the target's namespace, pod and node win, and only sidecar metrics are kept.
      honorLabels: false
      honorTimestamps: false
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: labeldrop, regex: container}
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: gpuledger_sidecar_.*}
        - {action: labeldrop, regex: exported_.*}
{{- end }}
{{- range $component, $port := dict "reader" 9445 "controller" 9446 }}
{{- if and $metrics.serviceMonitor (get $.Values $component | default dict).enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuledger.metadata" (list $ $component) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "gpuledger.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: metrics, port: {{ $port }}, targetPort: metrics}
{{- end }}
{{- end }}
{{- if $metrics.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpuledger.metadata" (list . "alerts") | nindent 2 }}
    {{- with $metrics.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- /* The file has to guess whether node readers and a controller are wanted. Here that is known. */}}
  {{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
  {{- range $group := $alerts.groups }}
  {{- range $rule := $group.rules }}
  {{- if has $rule.alert (list "GpuledgerNoReaders" "GpuledgerControllerDown") }}
  {{- $_ := set $rule "expr" (splitList "\n" $rule.expr | first) }}
  {{- end }}
  {{- $lacksReaders := and (eq $rule.alert "GpuledgerNoReaders") (not $.Values.reader.enabled) }}
  {{- $lacksController := and (hasPrefix "GpuledgerController" $rule.alert) (not ($.Values.controller).enabled) }}
  {{- if or $lacksReaders $lacksController }}{{ $_ := set $group "rules" (without $group.rules $rule) }}{{ end }}
  {{- end }}
  {{- end }}
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuledger.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  gpuledger.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
