"""What the CLI knows: metrics, from readers or Prometheus, joined to the cluster's pods and jobs; and their history."""
