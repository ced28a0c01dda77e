# The GPU Operator with its NRI plugin, which removes the runtime class. Add gpuledger's namespace to the toolkit's
# NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES.
reader:
  podAnnotations:
    nvidia.cdi.k8s.io/container.reader: management.nvidia.com/gpu=all
