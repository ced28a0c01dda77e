# A scrape job for a Prometheus without the operator. It keeps the workloads' own namespace, pod and container labels.
scrape_configs:
  - job_name: gpuledger
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app.kubernetes.io/name=gpuledger}
        namespaces:
          names: [gpuledger]
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics}

  # Only where sidecars are on. A tenant controls these endpoints, so the pod's real namespace, name and node win.
  - job_name: gpuledger-sidecars
    honor_timestamps: false
    sample_limit: 5000
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: gpuledger}
      - {action: keep, source_labels: [__meta_kubernetes_pod_phase], regex: Pending|Running}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
    metric_relabel_configs:
      - {action: keep, source_labels: [__name__], regex: gpuledger_sidecar_.*}
      - {action: labeldrop, regex: exported_.*}
