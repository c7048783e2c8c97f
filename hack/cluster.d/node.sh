# A real one-node Kubernetes: etcd, API server, controller manager, scheduler, kubelet, kube-proxy, CoreDNS, containerd.
# It lives in its own network, mount, PID and cgroup namespaces. It has no route out, it stays under the caller's
# memory limit, and ending its first process ends all of it. Two on one machine would share their pods' cgroups.

NODE_IP=10.88.0.1         # the bridge inside the namespace
POD_NETWORKS=10.88.0.0/15 # this node's, and those of more-nodes.sh

write_config() {
  mkdir -p "$STATE"/{log,cni,pods-log,containers-log,images,nodes,volumes}
  cd "$STATE"
  openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /CN=kubernetes -keyout tls.key -out tls.crt \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  {
    kubectl config set-cluster node --server=https://127.0.0.1:6443 --certificate-authority=tls.crt --embed-certs
    kubectl config set-credentials admin --token="$token"
    kubectl config set-context node --cluster=node --user=admin --namespace=harrow
    kubectl config use-context node
  } >/dev/null
  # restrict_oom_score_adj and KubeletInUserNamespace: for hosts without CAP_SYS_RESOURCE.
  cat >containerd.toml <<TOML
version = 2
root = "$STATE/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "local/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "$STATE/cni"
[plugins."io.containerd.internal.v1.opt"]
  path = "$STATE/opt"
TOML
  cat >cni/10-bridge.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
 "isDefaultGateway": true, "hairpinMode": true,
 "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "rangeEnd": "10.88.254.254", "dataDir": "$STATE/ipam"}}]}
JSON
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
address: 127.0.0.1
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
featureGates: {KubeletInUserNamespace: true}
failSwapOn: false
resolvConf: ""
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
podLogsDir: $STATE/pods-log
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%, nodefs.inodesFree: 0%}
YAML
  cat >Corefile <<DNS
.:53 {
  bind $NODE_IP
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG node
  }
}
DNS
}

# For a node whose files are in the current folder.
isolate() {
  mount --make-rshared /
  mount -t tmpfs tmpfs /run
  mkdir -p /var/log/containers /var/lib/kubelet /var/lib/cni
  mount --bind containers-log /var/log/containers
  mount -t tmpfs tmpfs /var/lib/kubelet
  mount -t tmpfs tmpfs /var/lib/cni
  # The kubelet sets these host-wide sysctls; private files leave the host's as they are.
  for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$key" >"/run/${key##*/}" && mount --bind "/run/${key##*/}" "/proc/sys/$key"
  done
  local v1
  v1=$(awk -F: '$2 != "" {print $2}' /proc/self/cgroup)
  mount -t sysfs sysfs /sys
  if [ -n "$v1" ]; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for c in $v1; do
      mount --mkdir -t cgroup -o "${c/name=/none,name=}" cgroup "/sys/fs/cgroup/${c#name=}"
    done
  else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
  fi
}

make_bridge() {
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add $NODE_IP/16 dev cni0
  ip link set cni0 up
  ip route add default dev cni0
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

start() { "$@" >>"log/$1.log" 2>&1 & }

# remove_cgroups REGEX: those of that name. It is repeated, since killed processes take a while to leave them.
remove_cgroups() {
  for _ in {1..100}; do
    sleep 0.3
    find /sys/fs/cgroup -depth -type d -regex ".*/$1\(/.*\)?" -delete 2>/dev/null && return
  done
}

# The first process of the namespaces.
init() {
  [ $$ = 1 ] || { echo "init is internal: use up" >&2; exit 2; }
  cd "$STATE"
  isolate
  hostname node
  make_bridge
  trap 'trap "" TERM; kill -KILL -1; remove_cgroups "\(kubepods\|harrow-node-.*\)"; exit' TERM
  start etcd --data-dir etcd --logger zap
  start containerd --config containerd.toml
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE_IP \
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv \
    --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16 \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=tls.key --service-account-signing-key-file=tls.key \
    --kubelet-preferred-address-types=Hostname --kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key
  echo "127.0.0.1 localhost node" >hosts && mount --bind hosts /etc/hosts
  until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.3; done
  start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --root-ca-file=tls.crt --service-account-private-key-file=tls.key
  start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
  start kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr=$POD_NETWORKS --conntrack-max-per-core=0
  start coredns -conf Corefile
  start kubelet --kubeconfig="$KUBECONFIG" --config=kubelet.yaml --node-ip=$NODE_IP --root-dir="$STATE/kubelet"
  wait
}

# Known by its working directory, so neither a stale pid file nor renaming this script misleads it.
first_process() {
  local pid
  [ -s "$STATE/pid" ] && pid=$(pgrep -P "$(cat "$STATE/pid")") && [ "/proc/$pid/cwd" -ef "$STATE" ] ||
    { echo "the cluster is not up" >&2; return 1; }
  echo "$pid"
}

run() {
  local pid
  pid=$(first_process) && nsenter -t "$pid" --net "$@"
}

# import_image NAME: takes an archive on its standard input, and keeps it for the other nodes.
import_image() {
  local archive=$STATE/images/${1//[\/:]/-}.tar
  cat >"$archive.part"
  if cmp -s "$archive.part" "$archive"; then rm "$archive.part"; else mv "$archive.part" "$archive"; fi
  nsenter -t "$(first_process)" --mount --net --pid ctr -n k8s.io images import "$archive" >/dev/null
  await_images
}

up() {
  down
  (write_config)
  setsid unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc \
    "$SELF" init </dev/null >"$STATE/log/init.log" 2>&1 &
  echo $! >"$STATE/pid"
  sleep 1
  run timeout 60 sh -c 'until kubectl wait node/node --for=condition=Ready &&
    kubectl -n default get serviceaccount default; do sleep 0.5; done' >/dev/null 2>&1 ||
    { echo "the node did not become Ready: see $STATE/log" >&2; exit 1; }
  load_busybox
}

down() {
  local pid
  if pid=$(first_process 2>/dev/null); then
    # Repeated, since a first process drops signals until it has set its trap.
    while kill "$pid" 2>/dev/null; do sleep 0.2; done
  fi
  rm -rf "$STATE"
}
