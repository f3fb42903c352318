# shellcheck shell=bash disable=SC2154 # base.sh sets the folders
# The QEMU guests.

read -ra lab_kernels <<< "${EPITAPH_LAB_KERNELS:-6.12 6.1}"
read -ra lab_cpus <<< "${EPITAPH_LAB_CPUS:-}"

# value_for NODE VALUE...: the first is node1's, the second node2's, and so on, round and round.
value_for() {
  local values=("${@:2}")
  [ $# = 1 ] || echo "${values[(${1#node} - 1) % ${#values[@]}]}"
}

# names NODE LIST
names() { [[ " $2 " == *" $1 "* ]]; }

guest_ip() { echo "10.77.0.1${1#node}"; }

guests() { find "$state" -maxdepth 1 -name 'node?.qcow2' -printf '%f\n' | sort | cut -d. -f1; }

need_guest() { [ -f "$state/$1.qcow2" ] || die "there is no guest named '$1'; the lab has: $(guests | xargs)"; }

guest_ssh() {
  in_lab ssh -F /dev/null -i "$state/pki/ssh" -o BatchMode=yes -o LogLevel=ERROR \
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 \
    -o ConnectTimeout=60 -o ServerAliveInterval=5 -o ServerAliveCountMax=6 "root@$(guest_ip "$1")" "${@:2}"
}

# /dev/kvm can exist and still fail, as it does in some nested virtual machines. Only a boot tells.
kvm_works() {
  [ -w /dev/kvm ] || return 1
  local output
  output=$(timeout --foreground -s KILL 8 "$(qemu_folder)/qemu-system-x86_64" -accel kvm -cpu host -m 512 -nodefaults -display none -serial stdio \
    -no-reboot -kernel "$1/vmlinuz" -initrd "$1/initramfs" \
    -append 'console=ttyS0 quiet panic=-1 trial=1' 2>&1 < /dev/null) || return 1
  [[ $output == *'trial boot worked'* ]]
}

# The trial takes seconds, and its result holds until the host boots again.
accelerator=$cache/accelerator-$(< /proc/sys/kernel/random/boot_id)

# choose_accelerator KERNEL-FOLDER
choose_accelerator() {
  [ ! -s "$accelerator" ] || return 0
  rm -f "$cache"/accelerator-*
  if kvm_works "$1"; then
    say "Guests run under KVM"
    echo kvm
  else
    say "Guests are emulated, because a trial boot under KVM failed"
    echo tcg
  fi > "$accelerator"
}

# machine NODE KERNEL: prints the QEMU program and the arguments that choose the hardware, one on each line.
machine() {
  local cpus
  cpus=$(value_for "$1" "${lab_cpus[@]}")
  [[ $cpus =~ ^[1-8]?$ ]] || die "EPITAPH_LAB_CPUS must be numbers from 1 to 8, not '$cpus'"
  if [ "$(arch_of "$2")" = arm64 ]; then
    printf '%s\n' "$(qemu_folder)/qemu-system-aarch64" -machine virt -accel tcg -cpu cortex-a72 -smp "${cpus:-1}"
    return
  fi
  choose_accelerator "$state/$1.kernel"
  if [ "$(< "$accelerator")" = kvm ] && [ -z "${EPITAPH_LAB_ICOUNT:-}" ]; then
    printf '%s\n' "$(qemu_folder)/qemu-system-x86_64" -accel kvm -cpu host -smp "${cpus:-2}"
  else
    # This model has none of the features that are slow to emulate: AVX, SMAP and fast string moves.
    printf '%s\n' "$(qemu_folder)/qemu-system-x86_64" -accel tcg -cpu Nehalem -smp "${cpus:-1}"
  fi
  [ -z "${EPITAPH_LAB_ICOUNT:-}" ] || printf '%s\n' -icount shift=0
  printf '%s\n' -object "memory-backend-file,id=pstore,mem-path=$state/$1.pstore,size=256K,share=on" -device acpi-erst,memdev=pstore
}

# The files that make a guest this node. They travel in its initramfs, so that all guests can share one disk image.
node_files() {
  local dir=$state/$1.files/node
  add_user "$1" "/O=system:nodes/CN=system:node:$1"
  install -D -t "$dir" "$repo"/scripts/guest/{node,kubelet}-init
  install -D -t "$dir/etc/systemd/system" -m644 "$repo"/scripts/guest/{node.target,kubelet.service}
  install -D -m600 "$state/pki/ssh.pub" "$dir/root/.ssh/authorized_keys"
  install -D -m600 "$state/pki/$1.conf" "$dir/etc/kubernetes/kubelet.conf"
  install -m644 "$state/pki/ca.crt" "$dir/etc/kubernetes/ca.crt"
  cat "$repo/scripts/guest/kubelet.yaml" "${EPITAPH_LAB_KUBELET_CONFIG:-/dev/null}" > "$dir/etc/kubernetes/kubelet.yaml"
  pack_cpio "$state/$1.files"
}

# node_settings NODE KERNEL: prints the kernel's command line, most of which is for node-init.
node_settings() {
  local console=ttyS0 role=node cgroups=v2 driver=cgroupfs nodefs=root runtime=runc netconsole=yes
  ! names "$1" "${EPITAPH_LAB_CONTAINER:-}" || role=container
  ! names "$1" "${EPITAPH_LAB_BARE:-}" || role=bare
  ! names "$1" "${EPITAPH_LAB_CGROUP_V1:-}" || cgroups=v1
  ! names "$1" "${EPITAPH_LAB_SYSTEMD:-}" || driver=systemd
  ! names "$1" "${EPITAPH_LAB_XFS:-}" || nodefs=xfs
  ! names "$1" "${EPITAPH_LAB_CRUN:-}" || runtime=crun
  ! names "$1" "${EPITAPH_LAB_NO_NETCONSOLE:-}" || netconsole=no
  [ "$(arch_of "$2")" = amd64 ] || console=ttyAMA0 role=bare
  [[ $cgroups = v2 || $2 =~ ^(5.10|6.1)$ ]] || die "EPITAPH_LAB_CGROUP_V1 must name a guest with Linux 6.1: Debian's $2 has no v1 memory controller"
  [ "$driver $cgroups" != "systemd v1" ] || die "EPITAPH_LAB_SYSTEMD and EPITAPH_LAB_CGROUP_V1 must name different guests"
  echo "console=$console node=${1#node} role=$role cgroups=$cgroups driver=$driver nodefs=$nodefs runtime=$runtime has_netconsole=$netconsole"
}

# create_guest NODE: fixes what stays the same in all of its boots.
create_guest() {
  local node=$1 n=${1#node} kernel kernel_folder disk_folder
  kernel=$(value_for "$node" "${lab_kernels[@]}")
  kernel_folder=$(guest_kernel "$kernel")
  disk_folder=$(guest_disk "$(arch_of "$kernel")")
  ln -sfn "$kernel_folder" "$state/$node.kernel"
  echo "$kernel" > "$state/$node.line"
  node_settings "$node" "$kernel" > "$state/$node.settings"
  machine "$node" "$kernel" > "$state/$node.machine"
  { cat "$kernel_folder/initramfs"; node_files "$node"; } > "$state/$node.initramfs"
  mkfifo "$state/$node".monitor.{in,out}
  in_lab ip tuntap add "tap$n" mode tap
  in_lab ip link set "tap$n" master br0 up
  qemu-img create -q -f qcow2 -F raw -b "$disk_folder/disk.img" "$state/$node.qcow2"
}

discard() {
  stop "$1"
  in_lab ip link delete "tap${1#node}"
  rm -rf "${state:?}/$1".*
}

power_on() {
  local node=$1 n=${1#node} reboot=(-no-reboot) qemu
  [ -z "${EPITAPH_LAB_REBOOT:-}" ] || reboot=()
  [ -f "$state/$node.qcow2" ] || create_guest "$node"
  mapfile -t qemu < "$state/$node.machine"
  say "Booting $node with Linux $(< "$state/$node.line")"
  echo '--- power on' >> "$state/$node.log"
  TMPDIR=$state start "$node" "${qemu[@]}" -m 2048 -nodefaults -display none -serial stdio -monitor "pipe:$state/$node.monitor" "${reboot[@]}" \
    -kernel "$state/$node.kernel/vmlinuz" -initrd "$state/$node.initramfs" \
    -append "quiet mitigations=off init_on_alloc=0 no_timer_check tsc=reliable cryptomgr.notests $(< "$state/$node.settings") ${EPITAPH_LAB_CMDLINE:-}" \
    -drive "file=$state/$node.qcow2,if=virtio,cache=unsafe" -drive "file=$state/$node.kernel/modules.img,format=raw,if=virtio,snapshot=on" -device virtio-rng-pci \
    -netdev "tap,id=net,ifname=tap$n,script=no,downscript=no" -device "virtio-net-pci,netdev=net,mac=52:54:00:77:00:0$n,romfile="
}

# A panicked guest's process lives on until the kernel tries to reboot.
panicked() { alive "$1" && [[ $(tail -n 1 "$state/$1.log") =~ 'Rebooting in'|'end Kernel panic' ]]; }

boot_id() {
  need_alive "$1"
  guest_ssh "$1" cat /proc/sys/kernel/random/boot_id 2> /dev/null < /dev/null
}

# A Node that is still Ready from an earlier boot does not count.
node_ready() {
  need_alive "$1"
  [ "$(kube get node "$1" -o 'jsonpath={.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}' 2> /dev/null)" = "$2 True" ]
}

await_node() {
  await 300 "$1 to boot" boot_id "$1"
  ! names role=bare "$(< "$state/$1.settings")" || return 0
  await 300 "$1 to become Ready" node_ready "$1" "$(boot_id "$1")"
  say "$1 is Ready"
}
