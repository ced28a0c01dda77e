# For the lab's API server: when each of the controller's writes arrived, and what the others listed.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
  - level: Metadata
    users: ["system:serviceaccount:gpuledger:gpuledger-controller"]
    verbs: [create, update, patch, delete]
  - level: Metadata
    users:
      - system:serviceaccount:gpuledger:gpuledger-webhook
      - system:serviceaccount:gpuledger:gpuledger-reader
      - system:serviceaccount:gpuledger:gpuledger-top
    verbs: [list, watch]
