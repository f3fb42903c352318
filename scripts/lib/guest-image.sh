# shellcheck shell=bash disable=SC2154 # base.sh sets the folders, kubernetes.sh sets k8s
# Builds the disks that guests boot from. They hold no kernel and no keys.

tool_packages=iproute2,kmod,busybox-static,e2fsprogs,xfsprogs,mount,procps,dropbear-bin,kexec-tools
tool_packages+=,tini # an init for containers
node_packages=containerd,runc,crun,containernetworking-plugins,iptables,systemd,dbus

# In namespaces of its own, mmdebstrap's mounts and processes end with it, however it ends.
bootstrap() {
  quietly unshare --mount --pid --fork --kill-child --mount-proc \
    mmdebstrap --mode=root --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --dpkgopt='force-unsafe-io' "$@"
}

# cached NAME INPUT... -- CMD...: prints a folder whose name changes with the input files. If there is none yet, the
# command makes it: it gets a folder to work in as its last argument, and leaves its results in "out" below that.
cached() {
  local name=$1 inputs=() folder work
  shift
  while [ "$1" != -- ]; do
    inputs+=("$1")
    shift
  done
  shift
  folder=$cache/$name-$(cat "${inputs[@]}" | sha256sum | cut -c1-12)
  if [ ! -d "$folder" ]; then
    work=$folder.partial
    rm -rf --one-file-system "$work"
    mkdir -p "$work/out"
    "$@" "$work" >&2
    mv "$work/out" "$folder"
    rm -rf --one-file-system "$work"
  fi
  echo "$folder"
}

# guest_disk ARCH: prints the folder with disk.img and busybox.
guest_disk() {
  local suite=bookworm
  case ${EPITAPH_LAB_CONTAINERD:-1} in
    1) ;;
    2) suite=sid ;;
    *) die "EPITAPH_LAB_CONTAINERD must be 1 or 2, not '$EPITAPH_LAB_CONTAINERD'" ;;
  esac
  if [ "$1" = arm64 ]; then
    cached disk-arm64 "$repo/scripts/lib/guest-image.sh" -- build_arm64_disk
  else
    cached "disk-$suite" "$repo/scripts/lib/guest-image.sh" "$k8s/kubelet" -- build_node_disk "$suite"
  fi
}

build_node_disk() {
  local suite=$1 work=$2 options=()
  say "Building the guests' disk, from Debian $suite"
  # sid's index lapses after a week, and a mirror may hold an older one. Its signature is still checked.
  [ "$suite" != sid ] || options=(--aptopt='Acquire::Check-Valid-Until "false"')
  bootstrap "${options[@]}" --variant=essential --include="$tool_packages,$node_packages" "$suite" "$work/root"
  add_busybox_image "$work"
  install "$k8s/kubelet" "$work/root/usr/bin/kubelet"
  pack_disk "$work"
}

# The host cannot run these packages' scripts, so they are only unpacked. That is enough for a guest that is no node.
build_arm64_disk() {
  local work=$1
  say "Building the arm64 guests' disk"
  bootstrap --variant=extract --architectures=arm64 --include='?essential' --include="$tool_packages" bookworm "$work/root"
  cp "$work/root/usr/share/base-passwd/passwd.master" "$work/root/etc/passwd"
  cp "$work/root/usr/share/base-passwd/group.master" "$work/root/etc/group"
  echo /bin/bash > "$work/root/etc/shells"
  pack_disk "$work"
}

pack_disk() {
  mkdir -p "$1/root/lib/modules"
  cp "$1/root/bin/busybox" "$1/out/"
  quietly mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 -d "$1/root" "$1/out/disk.img" 4G
}

# pack_image FOLDER NAME ARCHIVE: makes an image of FOLDER/files, and adds busybox's commands where it has none.
pack_image() {
  local dir=$1
  mkdir -p "$dir"/files/{bin,tmp}
  chmod 1777 "$dir/files/tmp"
  chroot "$dir/files" /bin/busybox --install -s /bin
  tar -C "$dir/files" -cf "$dir/layer.tar" .
  cat > "$dir/config.json" <<EOF
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin:/usr/bin"], "Cmd": ["sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum < "$dir/layer.tar" | cut -c1-64)"]}}
EOF
  echo '[{"Config": "config.json", "RepoTags": ["'"$2"'"], "Layers": ["layer.tar"]}]' > "$dir/manifest.json"
  tar -C "$dir" -cf "$3" manifest.json config.json layer.tar
}

# lab.local/busybox:1 is both the sandbox image and the workloads' image.
add_busybox_image() {
  install -D "$1/root/bin/busybox" "$1/busybox/files/bin/busybox"
  pack_image "$1/busybox" lab.local/busybox:1 "$1/root/opt/busybox.tar"
}
