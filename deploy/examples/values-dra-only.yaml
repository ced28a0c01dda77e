# NVIDIA's DRA driver with no device plugin, on Kubernetes 1.34 or newer. First:
#   kubectl label namespace gpuledger resource.kubernetes.io/admin-access=true
reader:
  adminClaim: true
