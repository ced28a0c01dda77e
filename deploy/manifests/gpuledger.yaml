---
# Source: gpuledger/templates/webhook.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuledger-webhook
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/instance: "gpuledger"
      app.kubernetes.io/component: webhook

---
# Source: gpuledger/templates/reader.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-reader
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: reader
---
# Source: gpuledger/templates/webhook-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuledger-webhook
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
---
# Source: gpuledger/templates/cli-roles.yaml
# For people who use the CLI. The chart binds neither (docs/security.md).
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-tenant
rules:
  - {apiGroups: [""], resources: [pods, events], verbs: [list, watch]}
  # Reaches the sidecars in the tenant's own pods.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [list, watch]}
  - {apiGroups: [apps], resources: ["deployments","statefulsets"], verbs: ["list","watch"]}
  - {apiGroups: [argoproj.io], resources: ["workflows"], verbs: ["list","watch"]}
  - {apiGroups: [batch], resources: ["jobs","cronjobs"], verbs: ["list","watch"]}
  - {apiGroups: [batch.volcano.sh], resources: ["jobs"], verbs: ["list","watch"]}
  - {apiGroups: [jobset.x-k8s.io], resources: ["jobsets"], verbs: ["list","watch"]}
  - {apiGroups: [kai.alibabacloud.com], resources: ["trainingjobs"], verbs: ["list","watch"]}
  - {apiGroups: [kubeflow.org], resources: ["tfjobs","pytorchjobs","xgboostjobs","paddlejobs","jaxjobs","mpijobs","notebooks"], verbs: ["list","watch"]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: ["leaderworkersets"], verbs: ["list","watch"]}
  - {apiGroups: [ray.io], resources: ["rayclusters","rayjobs","rayservices"], verbs: ["list","watch"]}
  - {apiGroups: [resource.k8s.io], resources: ["resourceclaims","resourceclaimtemplates"], verbs: ["list","watch"]}
  - {apiGroups: [scheduling.volcano.sh], resources: ["podgroups"], verbs: ["list","watch"]}
  - {apiGroups: [sparkoperator.k8s.io], resources: ["sparkapplications"], verbs: ["list","watch"]}
  - {apiGroups: [trainer.kubeflow.org], resources: ["trainjobs"], verbs: ["list","watch"]}
---
# Source: gpuledger/templates/cli-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-operator
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces, services, events], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, workloads], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [list]}
  - {apiGroups: [apps], resources: ["deployments","statefulsets"], verbs: ["list","watch"]}
  - {apiGroups: [argoproj.io], resources: ["workflows"], verbs: ["list","watch"]}
  - {apiGroups: [batch], resources: ["jobs","cronjobs"], verbs: ["list","watch"]}
  - {apiGroups: [batch.volcano.sh], resources: ["jobs"], verbs: ["list","watch"]}
  - {apiGroups: [jobset.x-k8s.io], resources: ["jobsets"], verbs: ["list","watch"]}
  - {apiGroups: [kai.alibabacloud.com], resources: ["trainingjobs"], verbs: ["list","watch"]}
  - {apiGroups: [kubeflow.org], resources: ["tfjobs","pytorchjobs","xgboostjobs","paddlejobs","jaxjobs","mpijobs","notebooks"], verbs: ["list","watch"]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: ["leaderworkersets"], verbs: ["list","watch"]}
  - {apiGroups: [ray.io], resources: ["rayclusters","rayjobs","rayservices"], verbs: ["list","watch"]}
  - {apiGroups: [resource.k8s.io], resources: ["resourceclaims","resourceclaimtemplates"], verbs: ["list","watch"]}
  - {apiGroups: [scheduling.volcano.sh], resources: ["podgroups"], verbs: ["list","watch"]}
  - {apiGroups: [sparkoperator.k8s.io], resources: ["sparkapplications"], verbs: ["list","watch"]}
  - {apiGroups: [trainer.kubeflow.org], resources: ["trainjobs"], verbs: ["list","watch"]}
---
# Source: gpuledger/templates/cli-roles.yaml
# Bound in a namespace, it reaches what runs there: gpuledger's readers, Prometheus, YuniKorn, or the device plugin's
# configuration.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-sources
rules:
  - {apiGroups: [""], resources: [pods/proxy, services/proxy, configmaps], verbs: [get]}
  # They say why a reader's pod was refused, or does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}

---
# Source: gpuledger/templates/reader.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-reader
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
---
# Source: gpuledger/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuledger-webhook
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [apps], resources: ["deployments","statefulsets"], verbs: ["get","list","watch"]}
  - {apiGroups: [argoproj.io], resources: ["workflows"], verbs: ["get","list","watch"]}
  - {apiGroups: [batch], resources: ["jobs","cronjobs"], verbs: ["get","list","watch"]}
  - {apiGroups: [batch.volcano.sh], resources: ["jobs"], verbs: ["get","list","watch"]}
  - {apiGroups: [jobset.x-k8s.io], resources: ["jobsets"], verbs: ["get","list","watch"]}
  - {apiGroups: [kai.alibabacloud.com], resources: ["trainingjobs"], verbs: ["get","list","watch"]}
  - {apiGroups: [kubeflow.org], resources: ["tfjobs","pytorchjobs","xgboostjobs","paddlejobs","jaxjobs","mpijobs","notebooks"], verbs: ["get","list","watch"]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: ["leaderworkersets"], verbs: ["get","list","watch"]}
  - {apiGroups: [ray.io], resources: ["rayclusters","rayjobs","rayservices"], verbs: ["get","list","watch"]}
  - {apiGroups: [resource.k8s.io], resources: ["resourceclaims","resourceclaimtemplates"], verbs: ["get","list","watch"]}
  - {apiGroups: [scheduling.volcano.sh], resources: ["podgroups"], verbs: ["get","list","watch"]}
  - {apiGroups: [sparkoperator.k8s.io], resources: ["sparkapplications"], verbs: ["get","list","watch"]}
  - {apiGroups: [trainer.kubeflow.org], resources: ["trainjobs"], verbs: ["get","list","watch"]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpuledger]
    verbs: [get, list, watch, update]
---
# Source: gpuledger/templates/reader.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger-reader}
subjects:
  - {kind: ServiceAccount, name: gpuledger-reader, namespace: "gpuledger"}
---
# Source: gpuledger/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuledger-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuledger-webhook}
subjects:
  - {kind: ServiceAccount, name: gpuledger-webhook, namespace: "gpuledger"}
---
# Source: gpuledger/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuledger-webhook
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
rules:
  # It creates the Secret by server-side apply, where `create` can be held to a name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [gpuledger-webhook-tls]
    verbs: [get, list, watch, create, patch, update]
---
# Source: gpuledger/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuledger-webhook
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuledger-webhook}
subjects:
  - {kind: ServiceAccount, name: gpuledger-webhook, namespace: "gpuledger"}

---
# Source: gpuledger/templates/webhook.yaml
apiVersion: v1
kind: Service
metadata:
  name: gpuledger-webhook
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
spec:
  selector:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: metrics, port: 8080, targetPort: metrics}
---
# Source: gpuledger/templates/reader.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuledger-reader
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: reader
spec:
  updateStrategy:
    # No surge: two readers on a node would count the same seconds.
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/instance: "gpuledger"
      app.kubernetes.io/component: reader
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger
        app.kubernetes.io/instance: "gpuledger"
        app.kubernetes.io/component: reader
      annotations: {"prometheus.io/port":"9445","prometheus.io/scrape":"true"}
    spec:
      serviceAccountName: gpuledger-reader
      hostPID: true
      terminationGracePeriodSeconds: 5
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: "nvidia.com/gpu.present", operator: Exists}
                  - {key: "nvidia.com/gpu.present", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "nvidia.com/gpu.count", operator: Exists}
                  - {key: "nvidia.com/gpu.count", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "feature.node.kubernetes.io/pci-10de.present", operator: Exists}
                  - {key: "feature.node.kubernetes.io/pci-10de.present", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "feature.node.kubernetes.io/pci-0300_10de.present", operator: Exists}
                  - {key: "feature.node.kubernetes.io/pci-0300_10de.present", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "feature.node.kubernetes.io/pci-0302_10de.present", operator: Exists}
                  - {key: "feature.node.kubernetes.io/pci-0302_10de.present", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "cloud.google.com/gke-accelerator", operator: Exists}
                  - {key: "cloud.google.com/gke-accelerator", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "aliyun.accelerator/nvidia_count", operator: Exists}
                  - {key: "aliyun.accelerator/nvidia_count", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "accelerator/nvidia_gpu", operator: Exists}
                  - {key: "accelerator/nvidia_gpu", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "k8s.amazonaws.com/accelerator", operator: Exists}
                  - {key: "k8s.amazonaws.com/accelerator", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "eks.amazonaws.com/instance-gpu-manufacturer", operator: In, values: ["nvidia"]}
              - matchExpressions:
                  - {key: "karpenter.k8s.aws/instance-gpu-manufacturer", operator: In, values: ["nvidia"]}
              - matchExpressions:
                  - {key: "kubernetes.azure.com/accelerator", operator: In, values: ["nvidia"]}
              - matchExpressions:
                  - {key: "karpenter.azure.com/sku-gpu-manufacturer", operator: In, values: ["nvidia"]}
              - matchExpressions:
                  - {key: "extensions.talos.dev/nvidia-container-toolkit-lts", operator: Exists}
                  - {key: "extensions.talos.dev/nvidia-container-toolkit-lts", operator: NotIn, values: ["false", "0"]}
              - matchExpressions:
                  - {key: "extensions.talos.dev/nvidia-container-toolkit-production", operator: Exists}
                  - {key: "extensions.talos.dev/nvidia-container-toolkit-production", operator: NotIn, values: ["false", "0"]}
      containers:
        - name: reader
          image: "gpuledger:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpuledger-reader]
          args:
            - --mode=node
            - --interval=5s
            - --log-level=info
          env:
            - name: GPULEDGER_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: metrics, containerPort: 9445}
          # No readiness probe: a reader that cannot reach the driver must still be scraped, to say so.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 20
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"20m","memory":"128Mi"}}
          securityContext:
            # The kubelet's socket is root's.
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            # Kubernetes does not accept false beside CAP_SYS_ADMIN.
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      volumes:
        # The folder, not the socket, which the kubelet makes anew when it restarts.
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}

---
# Source: gpuledger/templates/webhook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuledger-webhook
  namespace: "gpuledger"
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuledger
      app.kubernetes.io/instance: "gpuledger"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuledger
        app.kubernetes.io/instance: "gpuledger"
        app.kubernetes.io/component: webhook
      annotations: {"prometheus.io/port":"8080","prometheus.io/scrape":"true"}
    spec:
      serviceAccountName: gpuledger-webhook
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: []
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpuledger
              app.kubernetes.io/instance: "gpuledger"
              app.kubernetes.io/component: webhook
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpuledger
              app.kubernetes.io/instance: "gpuledger"
              app.kubernetes.io/component: webhook
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: "gpuledger:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [gpuledger-webhook]
          args:
            - --cert-dir=/certs
            - --webhook-configuration=gpuledger
            - --drain=5s
            - --cert-secret=gpuledger-webhook-tls
            - --leaf-lifetime=365d
            - --ca-lifetime=3650d
            - --log-level=info
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 3
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: false}
      volumes:
        - name: certs
          # Each replica fills it from the API. A mounted Secret would lag by up to two minutes.
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
# Source: gpuledger/templates/webhook-configuration.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuledger
  labels:
    app.kubernetes.io/name: gpuledger
    app.kubernetes.io/instance: "gpuledger"
    app.kubernetes.io/component: webhook
    gpuledger.io/certificates: self-managed
webhooks:
  - name: pods.gpuledger.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpuledger-webhook, namespace: "gpuledger", path: /mutate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpuledger"]
    # A later webhook may set the scheduler, or add the GPU request itself.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: gpu-pod-or-member-of-a-training-job
        expression: |-
          [object].exists(p, has(p.spec) && (
            (has(p.spec.resourceClaims) && size(p.spec.resourceClaims) > 0) ||
            (p.spec.containers + (has(p.spec.initContainers) ? p.spec.initContainers : [])).exists(c,
              has(c.resources) &&
              [has(c.resources.limits) ? c.resources.limits : {}, has(c.resources.requests) ? c.resources.requests : {}].exists(r,
                r.exists(name,
                  name.contains('/') && (name.startsWith('nvidia.com/mig-') || name.matches('(?i)gpu|vram|(^|[^a-z0-9])(v?cuda|(mig|mps|g?[abhlpv][124]00|[hb]20|a(10g?|16|30|40|800)|h800|l40?s?|t4|g?b300|rtx[a-z0-9]*|tesla|geforce|quadro|radeon)($|[^a-z0-9]))|^nvidia.com.(grid|nvidia|[a-z]{2}[0-9]{3}[a-z]*)_')
          && !name.matches('(?i)rdma|gpu.?direct|infiniband|nvswitch|compute.?domain|network|gpu.net|monitoring|audio|gpuledger|(^|[^a-z0-9])(roce|ib|nics?|efa|imex|gdr|gds|hostdev|no.?gpu|non.?gpu)[0-9]*($|[^a-z0-9])')))))) ||
          (has(p.metadata) && has(p.metadata.annotations) && p.metadata.annotations.exists(name,
            name in ['gpu-fraction', 'gpu-memory'] || name.matches('(?i)gpu|vram|(^|[^a-z0-9])(v?cuda|(mig|mps|g?[abhlpv][124]00|[hb]20|a(10g?|16|30|40|800)|h800|l40?s?|t4|g?b300|rtx[a-z0-9]*|tesla|geforce|quadro|radeon)($|[^a-z0-9]))|^nvidia.com.(grid|nvidia|[a-z]{2}[0-9]{3}[a-z]*)_')
          && !name.matches('(?i)rdma|gpu.?direct|infiniband|nvswitch|compute.?domain|network|gpu.net|monitoring|audio|gpuledger|(^|[^a-z0-9])(roce|ib|nics?|efa|imex|gdr|gds|hostdev|no.?gpu|non.?gpu)[0-9]*($|[^a-z0-9])')
          && !name.matches('(?i)(^|[^a-z])(index|indexes|idx|ids?|uuids?|minor|major|time|timestamp|timeout|interval|seconds|minutes|hours|port|version|revision|generation|driver|capability|type|model|product|policy|priority|weight|threshold|price|cost|budget|hash|checksum|enabled|present)($|[^a-z])|total|of.?job|per.?job')
          && p.metadata.annotations[name].matches('^[0.]*[1-9][0-9A-Za-z.%/ ]{0,11}$')))) ||
          (has(object.metadata.labels) && (
            ['training.kubeflow.org/job-name', 'mpi_job_name', 'mpi-job-name', 'tf-job-name', 'pytorch-job-name',
             'jobset.sigs.k8s.io/jobset-name', 'leaderworkerset.sigs.k8s.io/name', 'ray.io/cluster',
             'ray.io/originated-from-crd', 'volcano.sh/job-name', 'spark-role'].exists(key, key in object.metadata.labels) ||
            ('group-name' in object.metadata.labels && object.metadata.labels['group-name'] == 'kubeflow.org') ||
            ('app' in object.metadata.labels && object.metadata.labels['app'] == 'tf-horovod'))) ||
          (has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner,
            owner.apiVersion.startsWith('kubeflow.org/') || owner.apiVersion.startsWith('kai.alibabacloud.com/'))) ||
          (has(object.metadata.annotations) &&
            ["gpuledger.io/job","gpuledger.io/job-kind","gpuledger.io/role","gpuledger.io/index","gpuledger.io/scheduler","gpuledger.io/queue","gpuledger.io/app-id","gpuledger.io/gang","gpuledger.io/user","gpuledger.io/team","gpuledger.io/gpu-count","gpuledger.io/gpu-sharing","gpuledger.io/gpu-mig-profile","gpuledger.io/gpu-replicas","gpuledger.io/gpu-share","gpuledger.io/gpu-requests"].exists(key, key in object.metadata.annotations))
  - name: jobs.gpuledger.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {name: gpuledger-webhook, namespace: "gpuledger", path: /mutate, port: 443}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpuledger"]
    rules:
      - {apiGroups: [apps], apiVersions: ["*"], resources: ["deployments","statefulsets"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [argoproj.io], apiVersions: ["*"], resources: ["workflows"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: ["*"], resources: ["jobs","cronjobs"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [batch.volcano.sh], apiVersions: ["*"], resources: ["jobs"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], resources: ["jobsets"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [kai.alibabacloud.com], apiVersions: ["*"], resources: ["trainingjobs"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [kubeflow.org], apiVersions: ["*"], resources: ["tfjobs","pytorchjobs","xgboostjobs","paddlejobs","jaxjobs","mpijobs","notebooks"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: ["*"], resources: ["leaderworkersets"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [ray.io], apiVersions: ["*"], resources: ["rayclusters","rayjobs","rayservices"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [sparkoperator.k8s.io], apiVersions: ["*"], resources: ["sparkapplications"], operations: [CREATE], scope: Namespaced}
      - {apiGroups: [trainer.kubeflow.org], apiVersions: ["*"], resources: ["trainjobs"], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: may-ask-for-a-gpu
        expression: |-
          !(request.kind.group in ['apps', 'batch']) ||
          [request.kind.kind == 'CronJob' ? object.spec.jobTemplate.spec.template : object.spec.template].exists(p,
            has(p.spec) && (
            (has(p.spec.resourceClaims) && size(p.spec.resourceClaims) > 0) ||
            (p.spec.containers + (has(p.spec.initContainers) ? p.spec.initContainers : [])).exists(c,
              has(c.resources) &&
              [has(c.resources.limits) ? c.resources.limits : {}, has(c.resources.requests) ? c.resources.requests : {}].exists(r,
                r.exists(name,
                  name.contains('/') && (name.startsWith('nvidia.com/mig-') || name.matches('(?i)gpu|vram|(^|[^a-z0-9])(v?cuda|(mig|mps|g?[abhlpv][124]00|[hb]20|a(10g?|16|30|40|800)|h800|l40?s?|t4|g?b300|rtx[a-z0-9]*|tesla|geforce|quadro|radeon)($|[^a-z0-9]))|^nvidia.com.(grid|nvidia|[a-z]{2}[0-9]{3}[a-z]*)_')
          && !name.matches('(?i)rdma|gpu.?direct|infiniband|nvswitch|compute.?domain|network|gpu.net|monitoring|audio|gpuledger|(^|[^a-z0-9])(roce|ib|nics?|efa|imex|gdr|gds|hostdev|no.?gpu|non.?gpu)[0-9]*($|[^a-z0-9])')))))) ||
          (has(p.metadata) && has(p.metadata.annotations) && p.metadata.annotations.exists(name,
            name in ['gpu-fraction', 'gpu-memory'] || name.matches('(?i)gpu|vram|(^|[^a-z0-9])(v?cuda|(mig|mps|g?[abhlpv][124]00|[hb]20|a(10g?|16|30|40|800)|h800|l40?s?|t4|g?b300|rtx[a-z0-9]*|tesla|geforce|quadro|radeon)($|[^a-z0-9]))|^nvidia.com.(grid|nvidia|[a-z]{2}[0-9]{3}[a-z]*)_')
          && !name.matches('(?i)rdma|gpu.?direct|infiniband|nvswitch|compute.?domain|network|gpu.net|monitoring|audio|gpuledger|(^|[^a-z0-9])(roce|ib|nics?|efa|imex|gdr|gds|hostdev|no.?gpu|non.?gpu)[0-9]*($|[^a-z0-9])')
          && !name.matches('(?i)(^|[^a-z])(index|indexes|idx|ids?|uuids?|minor|major|time|timestamp|timeout|interval|seconds|minutes|hours|port|version|revision|generation|driver|capability|type|model|product|policy|priority|weight|threshold|price|cost|budget|hash|checksum|enabled|present)($|[^a-z])|total|of.?job|per.?job')
          && p.metadata.annotations[name].matches('^[0.]*[1-9][0-9A-Za-z.%/ ]{0,11}$')))) ||
          (has(object.metadata.annotations) && 'gpuledger.io/user' in object.metadata.annotations)

---
# Source: gpuledger/templates/annotation-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuledger-annotations
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","gpuledger"]
    resourceRules:
      # A status update can change annotations too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
      - {apiGroups: [apps], apiVersions: ["*"], resources: ["deployments","statefulsets"], operations: [UPDATE]}
      - {apiGroups: [argoproj.io], apiVersions: ["*"], resources: ["workflows"], operations: [UPDATE]}
      - {apiGroups: [batch], apiVersions: ["*"], resources: ["jobs","cronjobs"], operations: [UPDATE]}
      - {apiGroups: [batch.volcano.sh], apiVersions: ["*"], resources: ["jobs"], operations: [UPDATE]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], resources: ["jobsets"], operations: [UPDATE]}
      - {apiGroups: [kai.alibabacloud.com], apiVersions: ["*"], resources: ["trainingjobs"], operations: [UPDATE]}
      - {apiGroups: [kubeflow.org], apiVersions: ["*"], resources: ["tfjobs","pytorchjobs","xgboostjobs","paddlejobs","jaxjobs","mpijobs","notebooks"], operations: [UPDATE]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: ["*"], resources: ["leaderworkersets"], operations: [UPDATE]}
      - {apiGroups: [ray.io], apiVersions: ["*"], resources: ["rayclusters","rayjobs","rayservices"], operations: [UPDATE]}
      - {apiGroups: [sparkoperator.k8s.io], apiVersions: ["*"], resources: ["sparkapplications"], operations: [UPDATE]}
      - {apiGroups: [trainer.kubeflow.org], apiVersions: ["*"], resources: ["trainjobs"], operations: [UPDATE]}
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
  validations:
    - message: gpuledger.io annotations are set at admission and cannot be changed
      # A job object may lose its note of the submitter, since `kubectl replace` drops it.
      expression: >-
        request.kind.kind == 'Pod'
        ? ["gpuledger.io/job","gpuledger.io/job-kind","gpuledger.io/role","gpuledger.io/index","gpuledger.io/scheduler","gpuledger.io/queue","gpuledger.io/app-id","gpuledger.io/gang","gpuledger.io/user","gpuledger.io/team","gpuledger.io/gpu-count","gpuledger.io/gpu-sharing","gpuledger.io/gpu-mig-profile","gpuledger.io/gpu-replicas","gpuledger.io/gpu-share","gpuledger.io/gpu-requests"].all(key,
            key in variables.after
            ? key in variables.before && variables.before[key] == variables.after[key]
            : !(key in variables.before))
        : ['gpuledger.io/user'].all(key,
            !(key in variables.after) || (key in variables.before && variables.before[key] == variables.after[key]))
---
# Source: gpuledger/templates/annotation-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuledger-annotations
spec:
  policyName: gpuledger-annotations
  validationActions: [Deny]
