# GKE Standard with Google's device plugin. It has no NVIDIA runtime, so only a privileged container can open a card
# without taking it.
reader:
  driverDir: /home/kubernetes/bin/nvidia
  privileged: true
