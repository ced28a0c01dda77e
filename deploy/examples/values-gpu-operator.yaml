# NVIDIA's GPU Operator 25.10 or newer, where CDI is the default and the `nvidia` runtime is not.
reader:
  runtimeClassName: nvidia
