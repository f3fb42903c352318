# shellcheck shell=bash disable=SC2154 # base.sh sets the folders
# Unpacks the QEMU that runs the guests. In that of Debian 12, a guest with two CPUs can crash when its kernel patches
# its own code, as it does at boot and for each kprobe.

# qemu_folder: prints the folder with qemu-system-x86_64 and qemu-system-aarch64.
qemu_folder() { cached qemu "$repo/scripts/lib/qemu.sh" -- unpack_qemu; }

unpack_qemu() {
  local out=$1/out
  say "Fetching QEMU, from Debian trixie"
  bootstrap --variant=extract --include=qemu-system-x86,qemu-system-arm trixie "$1/root"
  mv "$1/root/usr" "$out/"
  cat > "$out/qemu-system-x86_64" <<'EOF'
#!/bin/sh
usr=${0%/*}/usr
exec "$usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" --library-path "$usr/lib/x86_64-linux-gnu" \
  "$usr/bin/${0##*/}" -L "$usr/share/qemu" -L "$usr/share/seabios" "$@"
EOF
  chmod +x "$out/qemu-system-x86_64"
  cp "$out/qemu-system-x86_64" "$out/qemu-system-aarch64"
}
