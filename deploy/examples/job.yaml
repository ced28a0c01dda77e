# Holds one GPU for ten minutes and never uses it, so `gpuledger top job hello-gpu` shows it as idle.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello-gpu
spec:
  template:
    metadata:
      labels:
        gpuledger.io/sidecar: "true"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            limits:
              nvidia.com/gpu: 1
