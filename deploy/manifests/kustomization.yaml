# The chart with its default values, for `kubectl apply -k`. Set the image in an overlay (docs/install.md).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - gpuledger.yaml
