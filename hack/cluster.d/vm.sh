# A node with a kernel of its own, and so cgroup v2 on any host. QEMU emulates it in software, which needs no KVM.
# Its one link is a tap on the cluster's bridge. Of the host's files it sees its own folder, the images and the volumes.

vm_modules=(virtio_pci virtio_blk virtio_net virtio_rng crc32c_generic ext4 9pnet_virtio 9p)

# Leaves kernel, initrd and root.img in $CACHE/vm. The kernel's package is only unpacked there.
build_vm_root() {
  install_debian qemu-system-x86 kmod cpio e2fsprogs
  [ ! -e "$CACHE/vm/root.img" ] || return 0
  echo "Making the virtual machine's root"
  (
    rm -rf "$CACHE/vm" && mkdir -p "$CACHE"/vm/{initrd.d/{bin,dev,root},package} && cd "$CACHE/vm"
    fill_debian essential containerd,runc,containernetworking-plugins,iptables,conntrack,iproute2,procps,kmod,mount root
    cp "$TOOLS"/bin/{kubelet,kube-proxy} root/usr/bin/
    # The kernel for clouds is smaller, but this one is sure to have 9p.
    apt-get download -qq -o APT::Sandbox::User=root "$(apt-cache depends linux-image-amd64 | awk '/Depends/ {print $2; exit}')"
    dpkg-deb --extract linux-image-*.deb package
    mv package/boot/vmlinuz-* kernel
    mv package/lib/modules root/usr/lib/
    version=$(ls root/usr/lib/modules)
    rm -r root/usr/lib/modules/*/kernel/{sound,drivers/{gpu,media,net/{wireless,ethernet}}}
    depmod --basedir root "$version"
    cp /bin/busybox initrd.d/bin/
    {
      echo '#!/bin/busybox sh'
      modprobe --dirname root --set-version "$version" --show-depends --all "${vm_modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
        while read -r module; do cp "$module" initrd.d/ && echo "busybox insmod /${module##*/}"; done
      # The kernel passes on `folder` from its command line.
      echo 'busybox mount -t devtmpfs dev /dev && busybox mount -t ext4 /dev/vda /root && busybox mkdir -p /root$folder'
      echo 'busybox mount -t 9p -o trans=virtio node /root$folder && exec busybox switch_root /root /bin/bash $folder/boot'
    } >initrd.d/init
    chmod +x initrd.d/init
    (cd initrd.d && find . | cpio --quiet --create --format=newc) >initrd
    mke2fs -q -t ext4 -d root root.part 2G >/dev/null
    rm -r root package initrd.d linux-image-*.deb
    mv root.part root.img
  )
}

# The images are unpacked here, by a containerd that lives only for that, since the emulator is many times slower.
make_vm_disk() {
  sed -i '/restrict_oom_score_adj/d' "$DIR/disk/containerd.toml" # the guest is root on its own kernel
  sed -i '/KubeletInUserNamespace/d' "$DIR/disk/kubelet.yaml"
  echo 'version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]' >"$DIR/unpack.toml"
  inside bash -ec "$(declare -p STATE DIR; declare -f start load_new_images)"'
    start containerd --config unpack.toml --root "$DIR/disk/containerd" --state "$DIR/unpack" --address "$DIR/unpack.sock"
    trap "kill $!; wait" EXIT
    until [ -S unpack.sock ]; do kill -0 $! && sleep 0.2 || exit; done
    load_new_images --address "$DIR/unpack.sock"' >/dev/null
  mke2fs -q -t ext4 -d "$DIR/disk" "$DIR/disk.img" 16G >/dev/null
  rm -r "${DIR:?}"/disk/* "$DIR"/unpack*
}

boot_vm() {
  export PATH=/usr/sbin:/usr/bin
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t devtmpfs dev /dev
  mount --mkdir -t devpts devpts /dev/pts
  mount -t tmpfs tmpfs /run
  mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
  mount /dev/vdb "$DIR/disk"
  mount --mkdir -t 9p -o trans=virtio,msize=512000,ro images "$STATE/images"
  mount --mkdir -t 9p -o trans=virtio,msize=512000 volumes "$STATE/volumes"
  mount --make-rshared /
  modprobe --all overlay br_netfilter veth nf_conntrack
  echo "127.0.0.1 localhost" >/etc/hosts
  echo "$NAME" | md5sum | cut -c1-32 >/etc/machine-id
  serve_node
}

# Runs in the cluster's namespaces. The guest's console, with the kernel's reports of OOM kills, is log/init.log.
run_vm() {
  {
    declare -p STATE DIR NAME VM ADDRESS NODE_IP POD_NETWORKS
    declare -f start serve_node load_new_images boot_vm
    echo 'set -e; boot_vm'
  } >boot
  ip tuntap add "node-$NAME" mode tap
  ip link set "node-$NAME" master cni0 up
  # TMPDIR holds the root's throw-away changes.
  TMPDIR=$DIR exec qemu-system-x86_64 -accel tcg,thread=multi -machine q35 -smp 2 -m "${VM_MEMORY:-3G}" \
    -nodefaults -no-user-config -no-reboot -display none -serial stdio -device virtio-rng-pci \
    -kernel "$CACHE/vm/kernel" -initrd "$CACHE/vm/initrd" \
    -append "console=ttyS0 loglevel=4 panic=-1 mitigations=off no_timer_check cryptomgr.notests folder=$DIR" \
    -drive "file=$CACHE/vm/root.img,format=raw,if=virtio,snapshot=on" \
    -drive file=disk.img,format=raw,if=virtio,cache=unsafe \
    -netdev "tap,id=link,ifname=node-$NAME,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=link,romfile=,mac=$(printf 02:00:00:00:ff:%02x "${ADDRESS##*.}")" \
    -virtfs "local,path=$DIR,mount_tag=node,security_model=none" \
    -virtfs "local,path=$STATE/images,mount_tag=images,security_model=none,readonly=on" \
    -virtfs "local,path=$STATE/volumes,mount_tag=volumes,security_model=passthrough"
}
