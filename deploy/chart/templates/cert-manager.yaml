{{- if and .Values.webhook.enabled (eq .Values.certificates.mode "cert-manager") }}
{{- $name := include "gpuledger.name" . }}
{{- if not .Values.certificates.issuerRef }}
# A CA of long life, so that renewing the serving certificate does not change the caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gpuledger.metadata" (list . "root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gpuledger.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: gpuledger CA
  duration: 87600h
  secretName: {{ $name }}-ca
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gpuledger.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gpuledger.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: {{ include "gpuledger.secretName" . }}
  dnsNames: [{{ $name }}-webhook.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.certificates.issuerRef | default (dict "kind" "Issuer" "name" (printf "%s-ca" $name)) | toJson }}
{{- end }}
