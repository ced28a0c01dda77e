{{- /* After `helm upgrade --reuse-values` from a release that had no archive, there are no such values. */}}
{{- if (.Values.archive).enabled }}
{{- $values := .Values.archive }}
{{- range list "schedule" "activeDeadlineSeconds" "clusterLabel" "prometheus" "volume" "bucket" }}
{{- if not (hasKey $values .) }}
{{- fail (printf "archive.%s has no value: upgrade with --reset-then-reuse-values, which takes the chart's new defaults" .) }}
{{- end }}
{{- end }}
{{- $name := printf "%s-archive" (include "gpuledger.name" .) }}
{{- $archive := list . "archive" }}
{{- $prometheus := $values.prometheus }}
{{- $bucket := $values.bucket }}
{{- if not $prometheus.url }}
{{- fail "archive.prometheus.url is needed when archive.enabled is true" }}
{{- end }}
{{- if and $bucket.url $values.volume.existingClaim }}
{{- fail "choose archive.bucket.url or archive.volume.existingClaim: an archive is in one place" }}
{{- end }}
{{- if and (not $bucket.url) (or $bucket.endpoint $bucket.region $bucket.secretName) }}
{{- fail "archive.bucket.url is needed with the bucket's other values, or the archive would go to a volume" }}
{{- end }}
{{- $flags := list (printf "--archive=%s" ($bucket.url | default "/archive")) (printf "--prometheus=%s" $prometheus.url) }}
{{- $flags = append $flags (printf "--cluster-label=%s" $values.clusterLabel) }}
{{- with $values.cluster }}{{ $flags = append $flags (printf "--cluster=%s" .) }}{{ end }}
{{- with $values.source }}{{ $flags = append $flags (printf "--source=%s" .) }}{{ end }}
{{- range $key, $names := .Values.conventions }}
{{- with $names }}{{ $flags = append $flags (printf "--%s=%s" (kebabcase $key) (join "," .)) }}{{ end }}
{{- end }}
{{- $flags = concat $flags (include "gpuledger.prometheusAccessFlags" $prometheus | fromYamlArray) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuledger.metadata" $archive | nindent 2 }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- if not (or $bucket.url $values.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gpuledger.metadata" $archive | nindent 2 }}
  annotations:
    # It may be the only record of past months.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ required "archive.volume.size is needed" $values.volume.size | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* A CronJob's name has at most 52 characters. */}}
  name: {{ include "gpuledger.name" . | trunc 44 | trimSuffix "-" }}-archive
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpuledger.selector" $archive | nindent 4 }}
spec:
  schedule: {{ quote $values.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata:
      labels:
        {{- include "gpuledger.selector" $archive | nindent 8 }}
    spec:
      # The next run is the retry.
      backoffLimit: 0
      activeDeadlineSeconds: {{ int $values.activeDeadlineSeconds }}
      template:
        metadata:
          labels:
            {{- include "gpuledger.selector" $archive | nindent 12 }}
          {{- with $values.podAnnotations }}
          annotations: {{ toJson . }}
          {{- end }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}
          automountServiceAccountToken: false
          {{- include "gpuledger.placement" (list . $values) | nindent 10 }}
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
            {{- /* OpenShift chooses the group itself, and refuses any other. */}}
            {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
            fsGroup: 65532
            fsGroupChangePolicy: OnRootMismatch
            {{- end }}
          containers:
            - name: archive
              image: {{ include "gpuledger.image" . | quote }}
              imagePullPolicy: {{ .Values.image.pullPolicy }}
              command: [gpuledger, archive]
              args:
                {{- range $flags }}
                {{- include "gpuledger.arg" . | nindent 16 }}
                {{- end }}
              {{- if or $bucket.endpoint $bucket.region }}
              env:
                {{- with $bucket.endpoint }}
                - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
                {{- end }}
                {{- with $bucket.region }}
                - {name: AWS_DEFAULT_REGION, value: {{ quote . }}}
                {{- end }}
              {{- end }}
              {{- with $bucket.secretName }}
              envFrom:
                - secretRef: {name: {{ quote . }}}
              {{- end }}
              resources: {{ toJson $values.resources }}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                {{- if not $bucket.url }}
                - {name: archive, mountPath: /archive}
                {{- end }}
                {{- with include "gpuledger.prometheusMounts" $prometheus }}{{ trim . | nindent 16 }}{{ end }}
          volumes:
            - {name: tmp, emptyDir: {}}
            {{- if not $bucket.url }}
            - name: archive
              persistentVolumeClaim: {claimName: {{ $values.volume.existingClaim | default $name | quote }}}
            {{- end }}
            {{- with include "gpuledger.prometheusVolumes" $prometheus }}{{ trim . | nindent 12 }}{{ end }}
{{- end }}
