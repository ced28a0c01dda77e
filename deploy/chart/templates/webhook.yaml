{{- if .Values.webhook.enabled }}
{{- $name := include "gpuledger.name" . }}
{{- $webhook := list . "webhook" }}
{{- $selfManaged := eq .Values.certificates.mode "self-managed" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuledger.metadata" $webhook | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "gpuledger.selector" $webhook | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuledger.selector" $webhook | nindent 8 }}
      annotations: {{ include "gpuledger.scrapeAnnotations" (list . "8080") }}
    spec:
      serviceAccountName: {{ $name }}-webhook
      {{- include "gpuledger.placement" (list . .Values.webhook) | nindent 6 }}
      {{- include "gpuledger.spread" $webhook | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: {{ include "gpuledger.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gpuledger-webhook]
          args:
            - --cert-dir=/certs
            - --webhook-configuration={{ $name }}
            - --drain=5s
            {{- if $selfManaged }}
            - --cert-secret={{ include "gpuledger.secretName" . }}
            - --leaf-lifetime={{ .Values.certificates.leafLifetime }}
            - --ca-lifetime={{ .Values.certificates.caLifetime }}
            {{- end }}
            {{- if .Values.sidecar.enabled }}
            - --sidecar-image={{ include "gpuledger.image" . }}
            - --sidecar-pull-policy={{ .Values.image.pullPolicy }}
            - --sidecar-cpu={{ .Values.sidecar.cpu }}
            - --sidecar-memory={{ .Values.sidecar.memory }}
            {{- end }}
            {{- include "gpuledger.commonArgs" . | nindent 12 }}
          {{- if include "gpuledger.givesAdvice" . }}
          env:
            - {name: GPULEDGER_ADVICE, value: "true"}
          {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 3
          resources: {{ toJson .Values.webhook.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: {{ not $selfManaged }}}
      volumes:
        - name: certs
          {{- if $selfManaged }}
          # Each replica fills it from the API. A mounted Secret would lag by up to two minutes.
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
          {{- else }}
          secret: {secretName: {{ include "gpuledger.secretName" . | quote }}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuledger.metadata" $webhook | nindent 2 }}
spec:
  selector:
    {{- include "gpuledger.selector" $webhook | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
---
{{ include "gpuledger.disruptionBudget" $webhook }}
{{- end }}
