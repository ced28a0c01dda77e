# For the lab's API server: when each of the controller's writes arrived.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: ["system:serviceaccount:gpuledger:gpuledger-controller"]
    verbs: [create, update, patch, delete]
