# docs/kubernetes.md explains these. An install needs the image, and a way for clients to log in.

image:
  # No image is published: build one from the Dockerfile, and push it to your registry.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# 1, or 3 to 16. Change it with helm upgrade, never with kubectl scale.
replicas: 3

cluster:
  # With false, one pod is a plain broker: it is faster than a cluster of one, and can use Redis.
  enabled: true
  # The DNS domain of the Kubernetes cluster.
  domain: cluster.local

# A Secret with the keys admin-token and, for a cluster, cluster-secret; read-token and
# cluster-previous-secret are optional.
# Without it the chart makes one. Tools that only render the chart, like Argo CD, must set it.
existingSecret: ""

auth:
  # Anyone who can reach the Service may publish and subscribe.
  allowAnonymous: false
  # A Secret whose key "passwords" is a password file.
  existingSecret: ""
  # The text of an ACL file.
  acl: ""

listeners:
  mqtt: true   # 1883
  mqtts: false # 8883
  ws: false    # 8080
  wss: false   # 8443

tls:
  # A Secret with tls.crt and tls.key, for mqtts and wss.
  existingSecret: ""
  # Admit only clients whose certificate is signed by its ca.crt.
  requireClientCert: false

persistence:
  enabled: true
  # Each pod's claim. Kubernetes does not let these change after the install.
  size: 10Gi
  storageClassName: ""
  redis:
    # A Secret whose key "uri" names a Redis to store in. There is then no claim.
    existingSecret: ""

# Room on disk for queues that are not persisted. Empty, the buffer is off.
diskBackedMessageBuffer: {}
#  maxSize: 1G                  # alone: an emptyDir with this sizeLimit
#  ephemeralVolumeClaimSpec:    # preferred
#    storageClassName: fast
#    accessModes: [ReadWriteOnce]
#  # or persistentVolumeClaimSpec

# The rest of the broker's settings file: see docs/settings.md. Quote "off", or it is a boolean.
settings: {}
#  queues:
#    max_age: 7d

shutdown:
  # The longest that a pod waits for its turn and for replication, and sheds its clients, before it is killed.
  gracePeriodSeconds: 3600
  # The longest that it waits while nothing improves, as when another pod stays down.
  patienceSeconds: 120

service:
  type: ClusterIP
  annotations: {}
  # For a LoadBalancer or NodePort; Local keeps the clients' addresses.
  externalTrafficPolicy: ""

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podDisruptionBudget:
  enabled: true

# With "required", two pods never share a host. "preferred" is for trying it out on fewer hosts.
spreadOverHosts: required

resources:
  requests:
    cpu: 250m
    memory: 768Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
nodeAffinity: {}
tolerations: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
fullnameOverride: ""
