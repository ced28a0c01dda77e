{{- /* A template, since Helm never upgrades what is in crds/. */}}
{{- if (.Values.controller).enabled }}
{{- $definition := .Files.Get "files/gpuusages.yaml" | fromYaml }}
apiVersion: {{ $definition.apiVersion }}
kind: {{ $definition.kind }}
metadata:
  name: {{ $definition.metadata.name }}
  labels:
    {{- include "gpuledger.selector" (list . "controller") | nindent 4 }}
  annotations:
    # Every receipt would be deleted with it.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  {{- toYaml $definition.spec | nindent 2 }}
{{- end }}
