"""The series of dcgm-exporter and kube-state-metrics, as a store has them."""
