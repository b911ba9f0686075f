image:
  # Build it with deploy/Dockerfile, and push it to a registry of yours.
  repository: linn
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: a Secret that you make. Its key `secret` is the cluster's secret. Coordinators get every key as a file,
# so `config` can say { file = "secrets/KEY" }. Executors get only `secret`.
secretName: ""

# Required: the coordinators' config file, with [catalogs.lake], [storage] and [users.NAME]. See example.yaml.
config: ""

tls:
  # A Secret of type kubernetes.io/tls, which all pods share. Without one, nothing is encrypted.
  secretName: ""
  # A name in the certificate. With it, pods also trust the Secret's ca.crt, and so accept each other while a
  # renewed certificate rolls out.
  name: ""

logFormat: json
# For a cloud identity that reaches the object store.
serviceAccountName: ""

service:
  type: ClusterIP
  annotations: {}

# A process has as many threads as it requests CPUs, and takes 70% of its memory limit for queries.
coordinator:
  replicas: 2
  resources:
    requests: { cpu: 2, memory: 4Gi }
    limits: { memory: 4Gi }
  spillGiB: 10
  cacheGiB: 4
  nodeSelector: {}
  tolerations: []

executor:
  replicas: 3
  resources:
    requests: { cpu: 4, memory: 16Gi }
    limits: { memory: 16Gi }
  spillGiB: 50
  cacheGiB: 20
  # How long running queries may go on after a pod is told to stop.
  drainSeconds: 120
  nodeSelector: {}
  tolerations: []
