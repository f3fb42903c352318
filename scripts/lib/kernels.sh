# shellcheck shell=bash disable=SC2154 # base.sh sets the folders
# Builds what a guest needs of one of Debian's cloud kernels. A kernel is named by its line, as in 6.12 or 7-arm64.

# arch_of KERNEL
arch_of() { if [[ $1 == *-arm64 ]]; then echo arm64; else echo amd64; fi; }

# guest_kernel KERNEL: prints the folder with vmlinuz, initramfs and modules.img.
guest_kernel() {
  local suite
  case ${1%-arm64} in
    5.10) suite=bullseye ;;
    6.1 | 6.12) suite=bookworm ;;
    6.1[6-9] | 7 | 7.[0-9]) suite=trixie-backports ;;
    *) die "EPITAPH_LAB_KERNELS: there is no kernel '$1'; there are 5.10, 6.1, 6.12, 6.16 to 6.19, 7 and 7.N, each also with -arm64" ;;
  esac
  cached "kernel-$1" "$repo/scripts/lib/kernels.sh" "$repo/scripts/guest/initramfs-init" -- build_kernel "${1%-arm64}" "$(arch_of "$1")" "$suite"
}

# build_kernel LINE ARCH SUITE WORK
build_kernel() {
  local line=$1 arch=$2 suite=$3 work=$4 deb release modules
  say "Fetching Debian's newest Linux $line for $arch"
  download_kernel "$line" "$arch" "$suite" "$work"
  # Kernels are unpacked and not installed, which would build an initramfs that nothing here boots.
  mkdir -p "$work/files/usr/lib"
  ln -s usr/lib "$work/files/lib"
  for deb in "$work"/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$work/files"
  done
  modules=$work/files/lib/modules
  release=$(ls "$modules")
  quietly depmod -b "$work/files" "$release"
  cp "$(find "$work/files" -type f -name 'vmlinuz*' -print -quit)" "$work/out/vmlinuz"
  build_initramfs "$work" "$release" "$(guest_disk "$arch")/busybox"
  # A guest loads its crash kernel from these.
  cp "$work/out/vmlinuz" "$work/out/initramfs" "$modules/"
  quietly mkfs.ext4 -q -O ^has_journal -d "$modules/" "$work/out/modules.img" 512M
}

# Newer kernels are split into several packages.
download_kernel() {
  # shellcheck disable=SC2016 # the hook's shell expands these
  local hook='export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG; cd "$WORK" && apt-get update &&
    image=$(apt-cache pkgnames "linux-image-$LINE." | grep -- "-cloud-$ARCH\$" | sort -V | tail -n 1) && [ -n "$image" ] &&
    apt-get download $(apt-cache pkgnames linux- | grep -Fx "$(printf "linux-%s-${image#linux-image-}\n" image base binary modules)")'
  LINE=$1 ARCH=$2 WORK=$4 bootstrap --variant=extract --architectures="$2" --setup-hook="$hook" "$3" "$4/root"
}

# build_initramfs WORK RELEASE BUSYBOX
build_initramfs() {
  local work=$1 dir=$1/initramfs module n=10
  mkdir -p "$dir"/{bin,dev,root,modules}
  cp "$3" "$dir/bin/"
  install "$repo/scripts/guest/initramfs-init" "$dir/init"
  while read -r module; do
    xzcat -f "$module" > "$dir/modules/$n.ko"
    n=$((n + 1))
  done < <(modprobe -C /dev/null -d "$work/files" -S "$2" -a --show-depends virtio_pci virtio_blk ext4 | awk '$1 == "insmod" && !seen[$2]++ {print $2}')
  pack_cpio "$dir" > "$work/out/initramfs"
}

pack_cpio() { (cd "$1" && find . -mindepth 1 | cpio -o -H newc --quiet); }
