"""The gateway to the driver. Every NVML call is made here, and none of pynvml's types or errors gets out."""
