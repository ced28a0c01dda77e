# For a cluster that allows no hostPID. Every pod passes Pod Security `restricted`. Only GPU pods that have, or whose
# namespace has, the label gpuledger.io/sidecar=true are measured.
reader:
  enabled: false
sidecar:
  enabled: true
