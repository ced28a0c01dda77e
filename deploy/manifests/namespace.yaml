apiVersion: v1
kind: Namespace
metadata:
  name: gpuledger
  labels:
    # The node reader needs hostPID and the kubelet's folder.
    pod-security.kubernetes.io/enforce: privileged
