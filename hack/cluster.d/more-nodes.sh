# Further nodes. Each has a kubelet, containerd and kube-proxy of its own, and runs inside the first node's
# namespaces, so `down` ends it. Node number N is 10.88.255.N on the cluster's bridge, and its pods are 10.89.N.0/24.
# Its files are in $STATE/nodes/NAME. All nodes share $STATE/volumes, as they would a file server.

node() {
  NAME=${2:-} DIR=$STATE/nodes/${2:-}
  # The name goes into that of a network link, which holds 15 characters.
  [[ $NAME =~ ^[a-z]([a-z0-9-]{0,8}[a-z0-9])?$ && $NAME != node ]] ||
    { echo "name the node with up to 10 small letters, digits and dashes, and not 'node'" >&2; exit 2; }
  case "$1 ${3:-}" in
  "add " | "add --vm") add_node "${3:-}" ;;
  "stop ") stop_node ;;
  "enter ") enter_node ;;
  "init ") init_node ;;
  *) echo "usage: hack/cluster node add NAME [--vm] | node stop NAME" >&2; exit 2 ;;
  esac
}

inside() { nsenter -t "$(first_process)" --mount --net --pid --cgroup --wd="$DIR" "$@"; }

# node_process FOLDER: the process whose end is that node's, known as first_process is.
node_process() {
  local pid
  [ -s "$1/pid" ] && pid=$(pgrep -P "$(cat "$1/pid")") && [ "/proc/$pid/cwd" -ef "$1" ] && echo "$pid"
}

# The first node's configuration, moved to this node's disk and address.
write_node_config() {
  local number
  number=$(($(find "$STATE/nodes" -mindepth 1 -maxdepth 1 | wc -l) + 1))
  mkdir -p "$DIR"/{log,loaded} "$DIR"/disk/{cni,pods-log,containers-log}
  echo "VM=$1 ADDRESS=10.88.255.$number PODS=10.89.$number" >"$DIR/facts"
  source "$DIR/facts"
  for file in containerd.toml cni/10-bridge.conflist kubelet.yaml kubeconfig tls.crt; do
    sed -e "s|$STATE/|$DIR/disk/|; s|127.0.0.1:6443|$NODE_IP:6443|; s|^address: .*|address: $ADDRESS|" \
      -e "s|10.88.0.0/16|$PODS.0/24|; s|10.88.254.254|$PODS.254|" \
      -e "s|^authentication: .*|authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: tls.crt}}|" \
      "$STATE/$file" >"$DIR/disk/$file"
  done
  echo "${KUBELET_CONFIG:-}" >>"$DIR/disk/kubelet.yaml" # such as "singleProcessOOMKill: true"
  echo "$ADDRESS $NAME" >>"$STATE/hosts"
}

add_node() {
  first_process >/dev/null
  ! node_process "$DIR" >/dev/null || { echo "$NAME is running" >&2; exit 1; }
  [ -z "$1" ] || build_vm_root
  [ -e "$DIR/facts" ] || write_node_config "$1"
  source "$DIR/facts"
  [ -z "$VM" ] || [ -e "$DIR/disk.img" ] || make_vm_disk
  run ip link delete "node-$NAME" 2>/dev/null || true
  rm -f "$DIR/booted"
  setsid nsenter -t "$(first_process)" --mount --net --pid --cgroup --wd="$DIR" \
    "$SELF" node enter "$NAME" </dev/null >>"$DIR/log/init.log" 2>&1 &
  echo $! >"$DIR/pid"
  run ip route replace "$PODS.0/24" via "$ADDRESS"
  sleep 1
  local deadline=$((SECONDS + 600))
  # A node that was stopped moments ago still counts as Ready, so its kubelet is asked as well.
  until [ -e "$DIR/booted" ] && run kubectl get --raw "/api/v1/nodes/$NAME/proxy/healthz" --request-timeout=5s &&
    run kubectl wait "node/$NAME" --for=condition=Ready --timeout=5s; do
    node_process "$DIR" && [ $SECONDS -lt $deadline ] || { echo "$NAME did not start: see $DIR/log" >&3; exit 1; }
    sleep 1
  done 3>&2 >/dev/null 2>&1
  await_images
}

# Runs in the cluster's namespaces. The node's cgroup becomes the root of its cgroup namespace, and so its kubelet's.
enter_node() {
  [ /proc/1/cwd -ef "$STATE" ] || { echo "enter is internal: use add" >&2; exit 2; }
  source "$DIR/facts"
  local root roots=(/sys/fs/cgroup/*/)
  [ ! -e /sys/fs/cgroup/cgroup.controllers ] || roots=(/sys/fs/cgroup/)
  for root in "${roots[@]}"; do
    mkdir -p "$root/harrow-node-$NAME"
    for file in cpuset.cpus cpuset.mems; do
      [ ! -e "$root/$file" ] || cat "$root/$file" >"$root/harrow-node-$NAME/$file"
    done
    echo $$ >"$root/harrow-node-$NAME/cgroup.procs"
  done
  cd "$DIR"
  [ -z "$VM" ] || run_vm
  # The link waits in a named namespace, which then lives only as long as the node's processes.
  ip netns delete "$NAME" 2>/dev/null || true
  ip netns add "$NAME"
  ip link add "node-$NAME" master cni0 up type veth peer name eth0 netns "$NAME"
  exec 9<"/run/netns/$NAME"
  ip netns delete "$NAME"
  exec nsenter --net=/proc/self/fd/9 unshare --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc \
    "$SELF" node init "$NAME"
}

init_node() {
  [ $$ = 1 ] || { echo "init is internal: use add" >&2; exit 2; }
  source "$DIR/facts"
  cd "$DIR/disk"
  isolate
  serve_node
}

# The first process of a node of either kind. It needs a link eth0.
serve_node() {
  cd "$DIR"
  hostname "$NAME"
  ip link set lo up
  ip link set eth0 up
  ip addr add "$ADDRESS/16" dev eth0
  ip route add default via "$NODE_IP"
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  start containerd --config disk/containerd.toml
  start kube-proxy --kubeconfig=disk/kubeconfig --cluster-cidr="$POD_NETWORKS" --conntrack-max-per-core=0
  until ctr version >/dev/null 2>&1; do sleep 0.5; done
  start kubelet --kubeconfig=disk/kubeconfig --config=disk/kubelet.yaml --node-ip="$ADDRESS" \
    --root-dir="$DIR/disk/kubelet" --cert-dir="$DIR/disk/pki" ${VM:+--register-with-taints=emulated:PreferNoSchedule}
  touch booted
  while :; do
    load_new_images || true
    sleep 2
  done
}

# load_new_images [CTR_FLAG...]
load_new_images() {
  local archive
  for archive in "$STATE"/images/*.tar; do
    [ "$DIR/loaded/${archive##*/}" -nt "$archive" ] ||
      { ctr "$@" -n k8s.io images import "$archive" && touch "$DIR/loaded/${archive##*/}"; }
  done
}

await_images() {
  local folder archive
  for folder in "$STATE"/nodes/*; do
    for archive in "$STATE"/images/*.tar; do
      while node_process "$folder" >/dev/null && [ ! "$folder/loaded/${archive##*/}" -nt "$archive" ]; do sleep 0.5; done
    done
  done
}

# The link goes first, or the kernel would close the node's connections politely. The Node resource stays.
stop_node() {
  local pid
  pid=$(node_process "$DIR") || { echo "$NAME is not running" >&2; exit 1; }
  run ip link delete "node-$NAME"
  kill -KILL "$pid"
  inside bash -c "$(declare -f remove_cgroups); remove_cgroups harrow-node-$NAME"
}
