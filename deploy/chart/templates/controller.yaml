{{- $values := include "gpuledger.controllerValues" . | fromJson }}
{{- if $values.enabled }}
{{- $name := include "gpuledger.name" . }}
{{- $controller := list . "controller" }}
{{- $prometheus := $values.prometheus }}

{{- $flags := list (print "--home-namespace=" .Release.Namespace) (print "--interval=" $values.interval) }}
{{- $flags = concat $flags (list (print "--keep-for=" $values.keepFor) (print "--reclaim=" $values.reclaim)) }}
{{- $flags = append $flags (print "--reclaim-grace=" $values.reclaimGrace) }}
{{- $flags = append $flags (print "--reclaim-per-hour=" (int $values.reclaimPerHour)) }}
{{- with $values.pluginConfig }}{{ $flags = append $flags (print "--plugin-config=" .) }}{{ end }}
{{- $access := include "gpuledger.prometheusAccessFlags" $prometheus | fromYamlArray }}
{{- if $prometheus.url }}
{{- $flags = concat $flags (list (print "--prometheus=" $prometheus.url)) $access }}
{{- else if $access }}
{{- fail "controller.prometheus.url is needed with its other values: the controller does not look for a Prometheus" }}
{{- end }}

{{- /* A destination's URL is often its password, so the pod's spec only points to it. */}}
{{- $urls := dict }}
{{- $sources := dict }}
{{- range $kind := list "notify" "alertmanager" }}
{{- $given := get $values $kind }}
{{- if and $given.urls ($given.secret).name }}
{{- fail (printf "choose controller.%s.urls or controller.%s.secret: a Secret can hold several URLs" $kind $kind) }}
{{- else if $given.urls }}
{{- $_ := set $urls $kind (join "\n" $given.urls | b64enc) }}
{{- $_ = set $sources $kind (dict "name" (print $name "-destinations") "key" $kind) }}
{{- else if ($given.secret).name }}
{{- $_ := set $sources $kind (dict "name" $given.secret.name "key" ($given.secret.key | default "urls")) }}
{{- end }}
{{- end }}

{{- $annotations := include "gpuledger.scrapeAnnotations" (list . "9446") | fromJson }}
{{- with $urls }}{{ $_ := set $annotations "checksum/destinations" (toJson . | sha256sum) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuledger.metadata" $controller | nindent 2 }}
spec:
  replicas: {{ int $values.replicas }}
  # A replica that stands by is ready, so the new one does not wait for the Lease of the old.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "gpuledger.selector" $controller | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuledger.selector" $controller | nindent 8 }}
      annotations: {{ mergeOverwrite $annotations ($values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}-controller
      {{- include "gpuledger.placement" (list . $values) | nindent 6 }}
      {{- include "gpuledger.spread" $controller | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: {{ include "gpuledger.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gpuledger-controller]
          args:
            {{- include "gpuledger.commonArgs" . | nindent 12 }}
            {{- range concat $flags ($values.extraArgs | default list) }}
            {{- include "gpuledger.arg" . | nindent 12 }}
            {{- end }}
          {{- with $sources }}
          env:
            {{- range $kind, $source := . }}
            - {name: GPULEDGER_{{ upper $kind }}, valueFrom: {secretKeyRef: {{ toJson $source }}}}
            {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9446}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          # A large round keeps the process busy for seconds.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- with include "gpuledger.prometheusMounts" $prometheus }}{{ trim . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with include "gpuledger.prometheusVolumes" $prometheus }}{{ trim . | nindent 8 }}{{ end }}
{{- with $urls }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpuledger.metadata" (list $ "destinations") | nindent 2 }}
data: {{ toJson . }}
{{- end }}
{{- if gt (int $values.replicas) 1 }}
---
{{ include "gpuledger.disruptionBudget" $controller }}
{{- end }}
{{- end }}
