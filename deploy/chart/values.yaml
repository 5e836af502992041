image:
  # No image is published: build one from images/Containerfile, push it, and name it here.
  repository: localhost/volgrow
  # Defaults to the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The mode of a PV for which neither it nor its class sets one: auto, manual or "off".
defaultMode: manual
# A cap on the mode of every volume.
maxMode: auto
# /var/lib/k0s/kubelet on k0s, /var/snap/microk8s/common/var/lib/kubelet on MicroK8s.
kubeletDir: /var/lib/kubelet

autogrow:
  # Lets the coordinator raise CSI claims' requests, and gives it the right to patch every claim.
  raiseRequests: false
  # Also heeds pvc-autoresizer's annotations. Implies raiseRequests.
  pvcAutoresizerAnnotations: false
  # The most that all raises add together in any 24 hours. Empty means a quarter of the capacity that may be raised, and at least 1Ti.
  maxDailyGrowth: ""
  # Lets the coordinator raise the size in an operator's resource where volgrow.io/raise-owner is on, and gives it the
  # right to patch every such resource.
  raiseOwners: false
  # Rules for further operators, as docs/operators.md describes them.
  operatorRules: []

log:
  format: text
  level: info

# By default the chart makes a class that outranks ordinary pods but never evicts one. With
# agent.allowNodeFilesystem the agent, the coordinator and the enlarger get the system-critical
# classes, which can.
priorityClassName: ""

# Added to every object and pod.
commonLabels: {}

# Each of the four workloads below also has these:
#   priorityClassName                    goes before the one above
#   podSecurityContext, securityContext  each key takes the place of the chart's own
#   extraEnv                             variables, in the form that a container has them, valueFrom too
agent:
  growIdle: false
  # Paths that every node follows beside its PVs, such as [/, /var/lib/containerd, /var/lib/longhorn].
  watch: []
  # For watched paths, what the annotations of these names are for PVs. autogrow and enlarge need maxSize.
  autogrow: false
  enlarge: false
  maxSize: ""
  autogrowMinFree: ""
  autogrowIncrease: ""
  maxPoolSize: ""
  # Lets the root and kubelet filesystems grow. The agent then runs in the node's PID namespace.
  allowNodeFilesystem: false
  # Runs the agent in the node's PID namespace. Extending an LV under the container runtime's state takes that.
  hostPID: false
  # The nodes' kernels have the fix for CVE-2024-35807 in ext4, although their versions do not show it.
  ext4ResizeIsFixed: false
  interval: 60s
  # How often SCSI and NVMe disks are asked for their size. "0" turns it off.
  rescanInterval: 30s
  maxParallel: 8
  # What requests and autogrow leave free in each volume group and thin pool, such as 10Gi.
  lvmReserve: "0"
  # A key, or a directory of keys, on each node.
  luksKeyFile: ""
  maxUnavailable: 10%
  # A step in hand is finished before the agent stops.
  terminationGracePeriodSeconds: 120
  # No memory limit: the tools run in this container, and one must not be killed halfway.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector: {}
  affinity: {}
  tolerations:
    - operator: Exists
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  podSecurityContext: {}
  securityContext: {}
  extraEnv: []

coordinator:
  replicas: 1
  # Enough for 3,000 volumes. Add 10Mi for each further 1,000.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  podSecurityContext: {}
  securityContext: {}
  extraEnv: []

# Has a cloud or a hypervisor enlarge the disks of volumes that have volgrow.io/enlarge.
enlarger:
  enabled: false
  # exec, aws, proxmox, cinder, vsphere, or gce, which is experimental.
  provider: ""
  # No disk is made larger than this, such as 2Ti.
  maxDiskSize: ""
  # The most that all disks together gain in any 24 hours. Requests and autogrow each have this much. Empty means maxDiskSize.
  maxDailyGrowth: ""
  maxSnapshots: 10
  # Also serves the paths in agent.watch, where agent.enlarge is on.
  nodePaths: false
  # Only says what it would do.
  dryRun: false
  providerTimeout: 60s
  exec:
    # The text of a program, as from --set-file; or else the path of one in the image.
    script: ""
    program: ""
  aws:
    region: ""
  gce:
    project: ""
  proxmox:
    url: ""
    # Trusts ca.crt in the Secret below, and not the public CAs.
    privateCA: true
  cinder:
    # Its name in the clouds.yaml of the Secret below. It may be empty if that has only one.
    cloud: ""
    privateCA: false
  vsphere:
    url: ""
    user: ""
    privateCA: true
  # A whole image name, for one that adds your program's tools to volgrow's image.
  image: ""
  # A Secret of yours, whose keys become files in /etc/volgrow/secret.
  secret: ""
  # For web identity, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  podSecurityContext: {}
  securityContext: {}
  extraEnv: []

# Keeps volumes for reinstalled StatefulSets, and fits their replicas to the cluster.
statefulsetController:
  enabled: false
  scaleUpDelay: 30s
  scaleDownDelay: 5m
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  podSecurityContext: {}
  securityContext: {}
  extraEnv: []

tls:
  # A Secret of yours with ca.crt, tls.key, and a tls.crt for volgrow-coordinator.NAMESPACE.svc that
  # is valid as both server and client. By default the coordinator makes and renews its own.
  existingSecret: ""

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may read /metrics. Empty means anyone.
  metricsFrom: []

monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three.
  labels: {}
