image:
  # Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: gpuledger
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. They serve the webhook and the node reader; a pod with the sidecar needs its own.
  pullSecrets: []

logLevel: info

# Additions to the built-in tables (docs/annotations.md).
conventions:
  jobLabels: []
  queueLabels: []
  teamLabels: []
  # Labels or annotations, of a pod or its job, that say who the user is.
  userLabels: []
  # Kinds of owner that are no job, as KIND or KIND.GROUP. The job is then the object below.
  nonJobOwners: []
  # Resource names and DRA device classes.
  gpuResources: []
  # Where KAI's reservation pods are. Empty: its default namespaces, and any that a fraction pod's group points to.
  reservationNamespaces: []

webhook:
  enabled: true
  replicas: 2
  timeoutSeconds: 2
  # Left out beside kube-system and the release's own namespace.
  excludeNamespaces: []
  # Note who submitted a job on the job object, and carry that to its pods.
  recordSubmitter: true
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  priorityClassName: ""

certificates:
  # self-managed, cert-manager or secret.
  mode: self-managed
  # self-managed
  leafLifetime: 365d
  caLifetime: 3650d
  # cert-manager: an Issuer or ClusterIssuer that fills in ca.crt. Empty: a self-signed one of the chart's.
  issuerRef: {}
  # secret: your own, with tls.crt and tls.key for <release>-webhook.<namespace>.svc, and its CA in PEM.
  secretName: ""
  caBundle: ""

# Refuse edits to gpuledger's annotations after admission. Needs Kubernetes 1.30; left out on an older cluster.
protectAnnotations: true

sidecar:
  # Allow injection, into pods that have, or whose namespace has, the label gpuledger.io/sidecar=true.
  enabled: false
  cpu: 100m
  memory: 128Mi

reader:
  # false, with sidecar.enabled, is for clusters that allow no hostPID (docs/install.md).
  enabled: true
  interval: 5s
  arenaMetrics: false
  kubeletDir: /var/lib/kubelet
  # How the reader reaches the driver (docs/platforms.md). Name NVIDIA's runtime class wherever there is one: a pod
  # without it that starts before the runtime is set up never gets the driver.
  runtimeClassName: ""
  # Ask NVIDIA's runtime for the cards by a mount, where it ignores NVIDIA_VISIBLE_DEVICES in unprivileged pods.
  deviceMount: false
  # The driver's folder on the node, where no runtime mounts it.
  driverDir: ""
  # Its libraries, inside that folder.
  driverLibraryDir: lib64
  # Reach the cards through a DRA claim with admin access, which takes none of them.
  adminClaim: false
  # See inside MIG instances. Adds CAP_SYS_ADMIN.
  mig: false
  # For GKE's device plugin, and for MIG under NVIDIA's container toolkit 1.18 to 1.20.0.
  privileged: false
  # OpenShift: the SCC that the reader may use.
  securityContextConstraints: ""
  # Where SELinux keeps ordinary containers from the kubelet's socket.
  seLinuxType: ""
  podAnnotations: {}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 256Mi}
  # It lands on nodes with any of these labels: KEY=VALUE, or KEY with any value but "false" and "0". Empty: on every
  # node.
  gpuNodeLabels:
    - nvidia.com/gpu.present
    - nvidia.com/gpu.count
    - feature.node.kubernetes.io/pci-10de.present
    - feature.node.kubernetes.io/pci-0300_10de.present
    - feature.node.kubernetes.io/pci-0302_10de.present
    - cloud.google.com/gke-accelerator
    - aliyun.accelerator/nvidia_count
    - accelerator/nvidia_gpu
    - k8s.amazonaws.com/accelerator
    - eks.amazonaws.com/instance-gpu-manufacturer=nvidia
    - karpenter.k8s.aws/instance-gpu-manufacturer=nvidia
    - kubernetes.azure.com/accelerator=nvidia
    - karpenter.azure.com/sku-gpu-manufacturer=nvidia
    - extensions.talos.dev/nvidia-container-toolkit-lts
    - extensions.talos.dev/nvidia-container-toolkit-production
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - operator: Exists
  priorityClassName: ""

yunikorn:
  # For example http://yunikorn-service.yunikorn:9080. With it, the webhook may also read the pod behind a placeholder.
  url: ""

metrics:
  # prometheus.io/scrape annotations on the pods. Left out where a monitor below is on, so nothing is scraped twice.
  scrapeAnnotations: true
  # For the Prometheus Operator. Choose one. With either, sidecars get a PodMonitor of their own.
  podMonitor: false
  serviceMonitor: false
  interval: 15s
  # The alert rules as a PrometheusRule, and the dashboard as a ConfigMap for Grafana's sidecar.
  prometheusRule: false
  dashboard: false
  # On the monitors and the rule, for your Prometheus's selectors.
  labels: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers. Empty: from anywhere, since the API server's address differs from cluster to cluster.
  reviewsFrom: []
  # The CLI scrapes through the API server, so list that beside Prometheus.
  metricsFrom: []

# A CronJob that keeps the ledger for longer than Prometheus does (docs/archive.md).
archive:
  enabled: false
  # An hour is written once it has been over for 15 minutes.
  schedule: "20 * * * *"
  # A run is ended after this long. The next one goes on from there.
  activeDeadlineSeconds: 21600
  # The one cluster to take from a store that has several, or the name for that of a store with no cluster label.
  cluster: ""
  clusterLabel: cluster
  # auto, gpuledger (node readers and sidecars) or dcgm. Empty: auto.
  source: ""
  prometheus:
    # For example http://prometheus-operated.monitoring:9090
    url: ""
    # A Secret with the key `token`, and one with the key `ca.crt`.
    tokenSecret: ""
    caSecret: ""
    # For example {X-Scope-OrgID: gpus}
    headers: {}
  # Used unless there is a bucket.
  volume:
    # Empty: the chart makes a claim, which `helm uninstall` leaves in place.
    existingClaim: ""
    size: 10Gi
    storageClassName: ""
  bucket:
    # s3://BUCKET/PREFIX
    url: ""
    # Empty: AWS.
    endpoint: ""
    region: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Empty: the service account's or the node's role.
    secretName: ""
  # For example {eks.amazonaws.com/role-arn: ...}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  priorityClassName: ""

# Keeps a GPUUsage for each job, tells owners about findings, and reclaims idle cards (docs/controller.md).
controller:
  enabled: false
  # One is active, and the others stand by.
  replicas: 1
  # From one round to the next; at most 4m.
  interval: 1m
  # How long a GPUUsage outlives its job.
  keepFor: 7d
  # The webhook warns when a job is submitted whose earlier runs used little of their cards.
  advice: true
  # Where notices are posted as JSON. Give `urls`, which the chart puts in a Secret, or a Secret of your own that has
  # one URL on each line.
  notify:
    urls: []
    secret: {name: "", key: urls}
  # The same for Alertmanagers. List every replica of one.
  alertmanager:
    urls: []
    secret: {name: "", key: urls}
  # "off", dry-run or "on". Only "on" gives the right to change jobs, and a namespace must still ask for it.
  reclaim: dry-run
  # From the warning to the stop.
  reclaimGrace: 1h
  # The most jobs that are stopped in an hour.
  reclaimPerHour: 10
  # Let the controller's account only stop jobs, and nobody with rights in just one namespace write a GPUUsage. Needs
  # Kubernetes 1.30; left out on an older cluster.
  admissionPolicies: {reclaim: true, usages: true}
  # Needed for dcgm-exporter's figures and the rule possibly-stalled. The controller does not look for one.
  prometheus:
    # For example http://prometheus-operated.monitoring:9090
    url: ""
    # A Secret with the key `token`, and one with the key `ca.crt`.
    tokenSecret: ""
    caSecret: ""
    # For example {X-Scope-OrgID: gpus}
    headers: {}
  # The device plugin's ConfigMap as NAMESPACE/NAME, for the rule config-drift. The controller may then read it.
  pluginConfig: ""
  # For example [--idle-for=2h, --cluster=east]
  extraArgs: []
  podAnnotations: {}
  # Enough for 10,000 jobs.
  resources:
    requests: {cpu: 100m, memory: 320Mi}
    limits: {memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  priorityClassName: ""
