# Built from the Containerfile. Blade pods pull it too, for their init container.
image:
  registry: ""
  repository: harrow
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: [] # names of Secrets, for the server and for every blade pod

crds:
  install: true # they are upgraded with the chart, and kept on uninstall. Turn this off for a second farm

# Without a Secret the server makes a token, and keeps it on its volume.
adminToken:
  existingSecret: ""
  key: token

# The server's settings file. A change takes effect without a restart.
settings:
  pools:
    default:
      # Without a template its blades run in Harrow's own image, which has a shell and Python.
      blades: {max: 4}

# A Secret that holds a PostgreSQL URL. Without it the store is SQLite, on the volume.
database:
  existingSecret: ""
  key: url

# 2 adds a standby. That takes PostgreSQL, and a ReadWriteMany volume for the logs.
replicas: 1

# A Secret with tls.crt, tls.key and ca.crt, for the name harrow.NAMESPACE.svc. Every port then speaks only HTTPS.
tls:
  existingSecret: ""

access:
  clusterRoles: true # harrow-user, harrow-wrangler and harrow-admin. Turn this off for a second farm
  ownerPolicy: true # hold kubectl users who are not wranglers to jobs of their own

networkPolicy:
  enabled: false
  from: [] # peers that may reach the server, besides blade pods and tractor.trustedNetworks

# For pools with runAsOwner: alice: {uid: 1001, gid: 100, groups: [200], umask: "002", home: /home/alice}
owners: {}

# The store and the logs. SQLite needs a block volume, not NFS. The claim is kept on uninstall.
persistence:
  existingClaim: ""
  storageClass: ""
  accessMode: ReadWriteOnce
  size: 20Gi

service:
  type: ClusterIP
  port: 8080
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

tractor:
  trustedNetworks: [] # CIDRs that may spool without a password
  config: "" # the text of a tractor.config: --set-file tractor.config=FILE
  files: {} # files to put beside it, by name, such as limits.config and crews.config
  service: # tractor-engine, on port 80
    enabled: true
    type: ClusterIP # LoadBalancer or NodePort for workstations; both keep the client's address
    annotations: {}
    loadBalancerSourceRanges: []

monitoring:
  serviceMonitor:
    enabled: false
    tokenSecret: {name: "", key: token} # /metrics needs a token; the role `user` is enough
    endpoint: {} # added to the endpoint: interval, scheme, tlsConfig and so on
  alerts: {enabled: false} # a PrometheusRule
  grafana: {enabled: false} # a ConfigMap, labelled for Grafana's sidecar
  labels: {} # for all three, such as the label by which your Prometheus selects them

# For the server's pod.
resources:
  requests: {cpu: 250m, memory: 512Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: [] # for a hooks file, say
extraVolumeMounts: []
