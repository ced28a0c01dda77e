# Prometheus rules. The thresholds are the defaults of `gpuledger audit`, which gives the evidence and the cure.
# `make manifests` writes this file, from gpuledger/audit/ and tools/generate/.
groups:
  - name: gpuledger-findings
    rules:
      - alert: GpuReplicasSameCard
        expr: |
          gpuledger_container_gpu_held_devices{allocator=~"device-plugin|dra", role!="placeholder", sharing=~"time-slicing|mps", mig_profile=""} > 1
        for: 5m
        labels: {severity: warning, rule: replicas-same-card}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} got {{ $value }} replicas of one card."
      - alert: GpuUnallocatedUse
        expr: |
          (
            (
              (
                gpuledger_container_gpu_memory_used_bytes{allocator="none"} > 0
                unless gpuledger_container_gpu_memory_used_bytes{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
              )
              or (
                gpuledger_container_gpu_busy_seconds_total{allocator="none"} > 0
                unless gpuledger_container_gpu_busy_seconds_total{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
              )
            )
            and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{allocator="none"}
          )
          unless on (namespace, pod, pod_uid, container) gpuledger_container_gpu_info{allocator=~"device-plugin|dra"}
          or (
            (
              gpuledger_container_gpu_mean_utilization_ratio{allocator="unknown"} >= 0.05
              or gpuledger_container_gpu_encoder_utilization_ratio{allocator="unknown"} >= 0.05
              or gpuledger_container_gpu_decoder_utilization_ratio{allocator="unknown"} >= 0.05
            )
            and gpuledger_container_gpu_held_ratio{allocator="unknown"} == 0
            and gpuledger_container_gpu_processes{allocator="unknown"} > 0
          )
        for: 2m
        labels: {severity: warning, rule: unallocated-use}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses a card on {{ $labels.node }} and holds none."
      - alert: GpuHostProcess
        expr: |
          gpuledger_gpu_host_utilization_ratio >= 0.05
        for: 5m
        labels: {severity: warning, rule: unallocated-use}
        annotations:
          summary: "A process outside any pod uses a card on {{ $labels.node }}."
      - alert: GpuWrongDevice
        expr: |
          (
            (
              (
                gpuledger_container_gpu_memory_used_bytes{allocator="none"} > 0
                unless gpuledger_container_gpu_memory_used_bytes{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
              )
              or (
                gpuledger_container_gpu_busy_seconds_total{allocator="none"} > 0
                unless gpuledger_container_gpu_busy_seconds_total{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
              )
            )
            and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{allocator="none"}
          )
          and on (namespace, pod, pod_uid, container) gpuledger_container_gpu_info{allocator=~"device-plugin|dra"}
        for: 2m
        labels: {severity: warning, rule: wrong-device}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses another card than it holds."
      - alert: GpuMemoryOverShare
        expr: |
          (
            sum by (node, gpu_uuid, namespace, pod) (
              max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) (gpuledger_container_gpu_memory_used_bytes{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""})
            ) / sum by (node, gpu_uuid, namespace, pod) (
              max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) (gpuledger_container_gpu_memory_held_bytes{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""})
            ) > 1.1
            unless on (node, gpu_uuid, namespace, pod) (
              gpuledger_container_gpu_info{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""}
              unless on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_memory_held_bytes > 0
            )
          )
          or max without (alertname, rule, severity) (
            (
              sum by (node, gpu_uuid, namespace, pod) (
                max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) (gpuledger_sidecar_container_gpu_memory_used_bytes{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""})
              ) / sum by (node, gpu_uuid, namespace, pod) (
                max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) (gpuledger_sidecar_container_gpu_memory_held_bytes{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""})
              ) > 1.1
              unless on (node, gpu_uuid, namespace, pod) (
                gpuledger_sidecar_container_gpu_info{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""}
                unless on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_sidecar_container_gpu_memory_held_bytes > 0
              )
            )
            unless on (node) last_over_time(gpuledger_reader_info[15m])
          )
        for: 5m
        labels: {severity: warning, rule: memory-over-share}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses {{ $value | printf \"%.1f\" }} times its share of a card's memory."
      - alert: GpuComputeOverShare
        expr: |
          (
            (
              gpuledger_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
              and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{busy_basis="measured"}
            )
            and on (node, gpu_uuid) gpuledger_gpu_mean_utilization_ratio >= 0.9
            and on (node, gpu_uuid, namespace, job_kind, job_name) (
              sum by (node, gpu_uuid) (
                max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) ((
                  gpuledger_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
                  and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{busy_basis="measured"}
                ) < bool gpuledger_container_gpu_held_ratio)
              )
              - on (node, gpu_uuid) group_right () sum by (node, gpu_uuid, namespace, job_kind, job_name) (
                max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) ((
                  gpuledger_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
                  and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{busy_basis="measured"}
                ) < bool gpuledger_container_gpu_held_ratio)
              )
            ) >= 1
            and gpuledger_container_gpu_mean_utilization_ratio >= (gpuledger_container_gpu_held_ratio > 0) * 1.5
            and gpuledger_container_gpu_mean_utilization_ratio >= gpuledger_container_gpu_held_ratio + 0.1
          )
          or max without (alertname, rule, severity) (
            (
              (
                gpuledger_sidecar_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
                and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_sidecar_container_gpu_info{busy_basis="measured"}
              )
              and on (node, gpu_uuid) gpuledger_sidecar_gpu_mean_utilization_ratio >= 0.9
              and on (node, gpu_uuid, namespace, job_kind, job_name) (
                sum by (node, gpu_uuid) (
                  max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) ((
                    gpuledger_sidecar_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
                    and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_sidecar_container_gpu_info{busy_basis="measured"}
                  ) < bool gpuledger_sidecar_container_gpu_held_ratio)
                )
                - on (node, gpu_uuid) group_right () sum by (node, gpu_uuid, namespace, job_kind, job_name) (
                  max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) ((
                    gpuledger_sidecar_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
                    and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_sidecar_container_gpu_info{busy_basis="measured"}
                  ) < bool gpuledger_sidecar_container_gpu_held_ratio)
                )
              ) >= 1
              and gpuledger_sidecar_container_gpu_mean_utilization_ratio >= (gpuledger_sidecar_container_gpu_held_ratio > 0) * 1.5
              and gpuledger_sidecar_container_gpu_mean_utilization_ratio >= gpuledger_sidecar_container_gpu_held_ratio + 0.1
            )
            unless on (node) last_over_time(gpuledger_reader_info[15m])
          )
        for: 15m
        labels: {severity: info, rule: compute-over-share}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} takes well over its share of a saturated card."
      - alert: GpuIdleHolder
        expr: |
          (
            gpuledger_container_gpu_idle_duration_seconds{allocator=~"device-plugin|dra", role!="placeholder"} >= 3600.0
            unless on (namespace, pod, pod_uid, container) (
              (
                (
                  gpuledger_container_gpu_memory_used_bytes{allocator="none"} > 0
                  unless gpuledger_container_gpu_memory_used_bytes{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                )
                or (
                  gpuledger_container_gpu_busy_seconds_total{allocator="none"} > 0
                  unless gpuledger_container_gpu_busy_seconds_total{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                )
              )
              and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{allocator="none"}
            )
            unless on (node, gpu_uuid, namespace, job_kind, job_name, mig_profile) (
              gpuledger_container_gpu_idle_duration_seconds{job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} < 3600.0 and gpuledger_container_gpu_last_used_timestamp_seconds{job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}
              or gpuledger_container_gpu_mean_utilization_ratio{job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} >= 0.05
            )
            unless on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
              gpuledger_container_gpu_info{claim!="", gpu_uuid!=""}
              and on (node, gpu_uuid, mig_profile, namespace, claim) (
                gpuledger_container_gpu_info{claim!="", gpu_uuid!=""}
                and on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
                  gpuledger_container_gpu_idle_duration_seconds{allocator="dra"} < 3600.0 and gpuledger_container_gpu_last_used_timestamp_seconds{allocator="dra"}
                  or gpuledger_container_gpu_mean_utilization_ratio{allocator="dra"} >= 0.05
                )
              )
            )
            unless on (node, gpu_uuid) (
              gpuledger_container_gpu_idle_duration_seconds{pod=~".*mps-control-daemon.*"} < 3600.0 and gpuledger_container_gpu_last_used_timestamp_seconds{pod=~".*mps-control-daemon.*"}
              or gpuledger_container_gpu_mean_utilization_ratio{pod=~".*mps-control-daemon.*"} >= 0.05
            )
          )
          or max without (alertname, rule, severity) (
            (
              gpuledger_sidecar_container_gpu_idle_duration_seconds{allocator=~"device-plugin|dra", role!="placeholder"} >= 3600.0
              unless on (namespace, pod, pod_uid, container) (
                (
                  (
                    gpuledger_sidecar_container_gpu_memory_used_bytes{allocator="none"} > 0
                    unless gpuledger_sidecar_container_gpu_memory_used_bytes{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                  )
                  or (
                    gpuledger_sidecar_container_gpu_busy_seconds_total{allocator="none"} > 0
                    unless gpuledger_sidecar_container_gpu_busy_seconds_total{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                  )
                )
                and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_sidecar_container_gpu_info{allocator="none"}
              )
              unless on (node, gpu_uuid, namespace, job_kind, job_name, mig_profile) (
                gpuledger_sidecar_container_gpu_idle_duration_seconds{job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} < 3600.0 and gpuledger_sidecar_container_gpu_last_used_timestamp_seconds{job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}
                or gpuledger_sidecar_container_gpu_mean_utilization_ratio{job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} >= 0.05
              )
              unless on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
                gpuledger_sidecar_container_gpu_info{claim!="", gpu_uuid!=""}
                and on (node, gpu_uuid, mig_profile, namespace, claim) (
                  gpuledger_sidecar_container_gpu_info{claim!="", gpu_uuid!=""}
                  and on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
                    gpuledger_sidecar_container_gpu_idle_duration_seconds{allocator="dra"} < 3600.0 and gpuledger_sidecar_container_gpu_last_used_timestamp_seconds{allocator="dra"}
                    or gpuledger_sidecar_container_gpu_mean_utilization_ratio{allocator="dra"} >= 0.05
                  )
                )
              )
              unless on (node, gpu_uuid) (
                gpuledger_sidecar_container_gpu_idle_duration_seconds{pod=~".*mps-control-daemon.*"} < 3600.0 and gpuledger_sidecar_container_gpu_last_used_timestamp_seconds{pod=~".*mps-control-daemon.*"}
                or gpuledger_sidecar_container_gpu_mean_utilization_ratio{pod=~".*mps-control-daemon.*"} >= 0.05
              )
            )
            unless on (node) last_over_time(gpuledger_reader_info[15m])
          )
        labels: {severity: info, rule: idle-holder}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has held a GPU unused for {{ $value | humanizeDuration }}."
      - alert: GpuDoubleAllocated
        expr: |
          count by (node, gpu_uuid) (
            count by (node, gpu_uuid, allocator) (gpuledger_container_gpu_info{allocator=~"device-plugin|dra", gpu_uuid!="", mig_profile=""})
          ) > 1
        for: 2m
        labels: {severity: critical, rule: double-allocated}
        annotations:
          summary: "The device plugin and DRA have both given out a card on {{ $labels.node }}."
      - alert: GpuHiddenSharing
        expr: |
          (
            gpuledger_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
            and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{busy_basis="measured"}
          )
          and on (node, gpu_uuid) gpuledger_gpu_mean_utilization_ratio >= 0.9
          and on (node, gpu_uuid, namespace, job_kind, job_name) (
            sum by (node, gpu_uuid) (
              max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) ((
                gpuledger_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
                and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{busy_basis="measured"}
              ))
            )
            - on (node, gpu_uuid) group_right () sum by (node, gpu_uuid, namespace, job_kind, job_name) (
              max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) ((
                gpuledger_container_gpu_mean_utilization_ratio{allocator=~"device-plugin|dra", role!="placeholder", sharing!="exclusive", mig_profile=""} >= 0.05
                and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{busy_basis="measured"}
              ))
            )
          ) >= 0.4
          and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{resource="nvidia.com/gpu", requested_sharing="depends-on-node", sharing=~"time-slicing|mps"}
        for: 15m
        labels: {severity: info, rule: hidden-sharing}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} asked for a plain GPU and got a contended replica."
      - alert: GpuJobPossiblyStalled
        expr: |
          (
            group by (namespace, job_kind, job_name) (gpuledger_container_gpu_info{allocator=~"device-plugin|dra", role!="placeholder"})
            unless on (namespace, job_kind, job_name) (
              gpuledger_container_gpu_info{allocator=~"device-plugin|dra", role!="placeholder"}
              unless on (node, gpu_uuid, namespace, pod, pod_uid, container) (
                gpuledger_container_gpu_mean_utilization_ratio >= 0.95
                and on (node, gpu_uuid) gpuledger_gpu_power_watts / gpuledger_gpu_power_limit_watts < 0.3
              )
            )
          )
          or max without (alertname, rule, severity) (
            (
              group by (namespace, job_kind, job_name) (gpuledger_sidecar_container_gpu_info{allocator=~"device-plugin|dra", role!="placeholder"})
              unless on (namespace, job_kind, job_name) (
                gpuledger_sidecar_container_gpu_info{allocator=~"device-plugin|dra", role!="placeholder"}
                unless on (node, gpu_uuid, namespace, pod, pod_uid, container) (
                  gpuledger_sidecar_container_gpu_mean_utilization_ratio >= 0.95
                  and on (node, gpu_uuid) gpuledger_sidecar_gpu_power_watts / gpuledger_sidecar_gpu_power_limit_watts < 0.3
                )
              )
            )
            unless on (namespace, job_kind, job_name) last_over_time(gpuledger_container_gpu_info[15m])
          )
        for: 15m
        labels: {severity: warning, rule: possibly-stalled}
        annotations:
          summary: "Every GPU of {{ $labels.namespace }}/{{ $labels.job_name }} is fully busy at low power."
      - alert: GpuStrandedMemory
        expr: |
          max by (node, gpu_uuid) (gpuledger_gpu_unheld_memory_bytes) - (
            sum by (node, gpu_uuid) (
              max by (node,namespace,pod,pod_uid,container,job_name,job_kind,role,scheduler,queue,user,gpu_uuid,mig_profile,sharing,allocator) ((
                gpuledger_container_gpu_memory_used_bytes{allocator="none"} > 0
                unless gpuledger_container_gpu_memory_used_bytes{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
              ))
            )
            or 0 * max by (node, gpu_uuid) (gpuledger_gpu_unheld_memory_bytes)
          ) >= 2.0 * 1024 ^ 3
        for: 5m
        labels: {severity: warning, rule: stranded-memory}
        annotations:
          summary: "{{ $value | humanize1024 }}B of a card on {{ $labels.node }} belongs to no holder."
      - alert: GpuPendingHolder
        expr: |
          max by (node, namespace, pod, pod_uid) (
            gpuledger_container_gpu_pending_duration_seconds{allocator=~"device-plugin|dra", role!="placeholder"}
          ) >= 7200.0
          unless on (namespace, pod) time() - gpuledger_container_gpu_last_used_timestamp_seconds < 7200.0
        labels: {severity: info, rule: pending-holder}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} holds a GPU and has been Pending for {{ $value | humanizeDuration }}."
      - alert: GpuLowUse
        expr: |
          (
            ((gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) - gpuledger_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) < 0.2
            and (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) / (gpuledger_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder"} > 0) >= 14400.0
            unless gpuledger_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) >= 0.2
            unless gpuledger_container_gpu_idle_duration_seconds >= 3600.0
            unless gpuledger_container_gpu_pending_duration_seconds
            unless on (namespace, pod, pod_uid, container) (
              (
                (
                  gpuledger_container_gpu_memory_used_bytes{allocator="none"} > 0
                  unless gpuledger_container_gpu_memory_used_bytes{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                )
                or (
                  gpuledger_container_gpu_busy_seconds_total{allocator="none"} > 0
                  unless gpuledger_container_gpu_busy_seconds_total{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                )
              )
              and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_container_gpu_info{allocator="none"}
            )
            unless on (node, gpu_uuid, namespace, job_kind, job_name, mig_profile) (
              (
                ((gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) - gpuledger_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) >= 0.2
                or gpuledger_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) >= 0.2
              ) and gpuledger_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}
              or gpuledger_container_gpu_mean_utilization_ratio{allocator=~"none|unknown", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} >= 0.05
            )
            unless on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
              gpuledger_container_gpu_info{claim!="", gpu_uuid!=""}
              and on (node, gpu_uuid, mig_profile, namespace, claim) (
                gpuledger_container_gpu_info{claim!="", gpu_uuid!=""}
                and on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
                  (
                    ((gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) - gpuledger_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) >= 0.2
                    or gpuledger_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) >= 0.2
                  ) and gpuledger_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}
                  or gpuledger_container_gpu_mean_utilization_ratio{allocator=~"none|unknown", allocator="dra"} >= 0.05
                )
              )
            )
            unless on (node, gpu_uuid) (
              (
                ((gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) - gpuledger_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) >= 0.2
                or gpuledger_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} / (gpuledger_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} - gpuledger_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) >= 0.2
              ) and gpuledger_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}
              or gpuledger_container_gpu_mean_utilization_ratio{allocator=~"none|unknown", pod=~".*mps-control-daemon.*"} >= 0.05
            )
          )
          or max without (alertname, rule, severity) (
            (
              ((gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) - gpuledger_sidecar_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) < 0.2
              and (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) / (gpuledger_sidecar_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder"} > 0) >= 14400.0
              unless gpuledger_sidecar_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder"}) >= 0.2
              unless gpuledger_sidecar_container_gpu_idle_duration_seconds >= 3600.0
              unless gpuledger_sidecar_container_gpu_pending_duration_seconds
              unless on (namespace, pod, pod_uid, container) (
                (
                  (
                    gpuledger_sidecar_container_gpu_memory_used_bytes{allocator="none"} > 0
                    unless gpuledger_sidecar_container_gpu_memory_used_bytes{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                  )
                  or (
                    gpuledger_sidecar_container_gpu_busy_seconds_total{allocator="none"} > 0
                    unless gpuledger_sidecar_container_gpu_busy_seconds_total{job_kind=~"DaemonSet|ClusterPolicy", pod=~"(nvidia-|dcgm-|gpu-feature-discovery|mps-control-daemon).*"}
                  )
                )
                and on (node, gpu_uuid, namespace, pod, pod_uid, container) gpuledger_sidecar_container_gpu_info{allocator="none"}
              )
              unless on (node, gpu_uuid, namespace, job_kind, job_name, mig_profile) (
                (
                  ((gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) - gpuledger_sidecar_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) >= 0.2
                  or gpuledger_sidecar_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}) >= 0.2
                ) and gpuledger_sidecar_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"}
                or gpuledger_sidecar_container_gpu_mean_utilization_ratio{allocator=~"none|unknown", job_name!="", gpu_uuid!="", mig_profile="", sharing!="exclusive"} >= 0.05
              )
              unless on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
                gpuledger_sidecar_container_gpu_info{claim!="", gpu_uuid!=""}
                and on (node, gpu_uuid, mig_profile, namespace, claim) (
                  gpuledger_sidecar_container_gpu_info{claim!="", gpu_uuid!=""}
                  and on (node, gpu_uuid, namespace, pod, pod_uid, container, mig_profile) (
                    (
                      ((gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) - gpuledger_sidecar_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) >= 0.2
                      or gpuledger_sidecar_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}) >= 0.2
                    ) and gpuledger_sidecar_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder", allocator="dra"}
                    or gpuledger_sidecar_container_gpu_mean_utilization_ratio{allocator=~"none|unknown", allocator="dra"} >= 0.05
                  )
                )
              )
              unless on (node, gpu_uuid) (
                (
                  ((gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) - gpuledger_sidecar_container_gpu_idle_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) >= 0.2
                  or gpuledger_sidecar_container_gpu_busy_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} / (gpuledger_sidecar_container_gpu_held_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"} - gpuledger_sidecar_container_gpu_unobserved_seconds_total{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}) >= 0.2
                ) and gpuledger_sidecar_container_gpu_held_ratio{allocator=~"device-plugin|dra", role!="placeholder", pod=~".*mps-control-daemon.*"}
                or gpuledger_sidecar_container_gpu_mean_utilization_ratio{allocator=~"none|unknown", pod=~".*mps-control-daemon.*"} >= 0.05
              )
            )
            unless on (node) last_over_time(gpuledger_reader_info[15m])
          )
        for: 15m
        labels: {severity: info, rule: low-use}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has used {{ $value | humanizePercentage }} of the GPU that it holds."
      - alert: GpuUnreadRequest
        expr: |
          gpuledger_container_gpu_info{allocator="unknown", resource!="", gpu_uuid!=""}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses a card on {{ $labels.node }}, and its request for {{ $labels.resource }} cannot be read."
      - alert: GpuXidError
        expr: |
          (
            increase(gpuledger_gpu_xid_errors_total[10m]) > 0
            or gpuledger_gpu_xid_errors_total unless gpuledger_gpu_xid_errors_total offset 10m
          )
          unless gpuledger_gpu_xid_errors_total{xid=~"13|31|43|45|68|109"}
        labels: {severity: warning}
        annotations:
          summary: "A card on {{ $labels.node }} reported XID {{ $labels.xid }}."

  - name: gpuledger-health
    rules:
      - alert: GpuledgerReaderDown
        expr: |
          max by (node, job, instance) (last_over_time(gpuledger_reader_info[6h])) and on (job, instance) up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The reader on {{ $labels.node }} does not answer."
      - alert: GpuledgerNoReaders
        expr: |
          absent(gpuledger_reader_info)
          unless on () (
            (
              last_over_time(gpuledger_sidecar_reader_info[1d])
              or gpuledger_webhook_reviews_total{outcome="injected"} > 0
            )
            unless on () last_over_time(gpuledger_reader_info[1d])
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No reader is being scraped."
      - alert: GpuledgerReaderProblem
        expr: |
          (
            gpuledger_reader_problem
          )
          or max without (alertname, rule, severity) (
            (
              gpuledger_sidecar_reader_problem
            )
            unless on (node) last_over_time(gpuledger_reader_info[15m])
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The reader on {{ $labels.node }} has a problem ({{ $labels.problem }}); gpuledger doctor names the cure."
      - alert: GpuledgerLittleAttributed
        expr: |
          gpuledger_reader_attributed_ratio < 0.9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Over a tenth of the busy time on {{ $labels.node }} belongs to no container."
      - alert: GpuledgerWebhookDown
        expr: |
          absent(gpuledger_webhook_certificate_expiry_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No webhook replica is serving, so pods are admitted without annotations."
      - alert: GpuledgerWebhookFaults
        expr: |
          sum(increase(gpuledger_webhook_reviews_total{outcome="fault"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The webhook admitted pods unchanged after a fault; its log has the stack."
      - alert: GpuledgerWebhookLookupsGivenUp
        expr: |
          sum by (reason) (increase(gpuledger_webhook_lookups_given_up_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The webhook gave up look-ups ({{ $labels.reason }}), so pods may lack their job, queue or user."
      - alert: GpuledgerCertificateExpiring
        expr: |
          min(gpuledger_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The webhook's certificate expires within a week, and has not been renewed."
      - alert: GpuledgerControllerDown
        expr: |
          absent(gpuledger_controller_active == 1)
          and on () last_over_time(gpuledger_controller_active[1d])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No replica of the controller is active, so no receipt is written and no owner is told."
      - alert: GpuledgerControllerRoundsFailing
        expr: |
          max(gpuledger_controller_active) == 1
          unless sum(increase(gpuledger_controller_rounds_total{outcome="done"}[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The controller's rounds fail; its log and its /readyz say why."
      - alert: GpuledgerControllerWritesFailing
        expr: |
          sum(increase(gpuledger_controller_writes_total{outcome=~"refused|failed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The controller cannot write some GPUUsages; its log says why."
      - alert: GpuledgerControllerNoticesStuck
        expr: |
          max by (destination) (gpuledger_controller_notices_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Notices wait for {{ $labels.destination }}; the controller's log says why."
      - alert: GpuledgerControllerReclaimHalted
        expr: |
          max(gpuledger_controller_reclaim_halted) == 1
        labels: {severity: warning}
        annotations:
          summary: "Most jobs turned idle at once, so nothing is reclaimed; gpuledger doctor says how to go on."
