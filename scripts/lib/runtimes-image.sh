# shellcheck shell=bash disable=SC2154 # base.sh sets the folders
# Builds lab.local/runtimes:1, with Debian's Python, JVM and Node, and lab.local/mpi:1, with its Open MPI.

runtimes_image() {
  local folder
  folder=$(cached runtimes "$repo/scripts/lib/runtimes-image.sh" -- build_runtimes_image) || return
  echo "$folder/image.tar"
}

# An emulated guest takes long over each file, so the packages are only unpacked, and what no test runs is left out.
build_runtimes_image() {
  local work=$1 files=$1/files
  say "Building the image with Python, a JVM and Node"
  bootstrap --variant=extract --include=busybox-static,python3,default-jre-headless,nodejs bookworm "$files"
  rm -rf "$files"/usr/share/{doc,locale,man,perl,perl5,zoneinfo} "$files"/var/{cache,lib} "$files"/usr/lib/*/{gconv,perl,perl-base} \
    "$files"/usr/lib/jvm/*/lib/server/classes_nocoops.jsa
  ln -s /usr/lib/jvm/default-java/bin/java "$files/usr/bin/java"
  pack_image "$work" lab.local/runtimes:1 "$work/out/image.tar"
}

mpi_image() {
  local folder
  folder=$(cached mpi "$repo/scripts/lib/runtimes-image.sh" -- build_mpi_image) || return
  echo "$folder/image.tar"
}

build_mpi_image() {
  local work=$1 files=$1/files
  say "Building the image with Open MPI"
  bootstrap --variant=extract --include=busybox-static,openmpi-bin,python3-mpi4py bookworm "$files"
  rm -rf "$files"/usr/share/{doc,locale,man,perl,perl5,zoneinfo} "$files"/var/{cache,lib} "$files"/usr/lib/*/{gconv,perl,perl-base} \
    "$files"/usr/lib/*/openmpi/lib/openmpi3/mca_*{ucx,ofi,psm,openib,uct}*
  echo 'root:x:0:0::/tmp:/bin/sh' > "$files/etc/passwd"
  pack_image "$work" lab.local/mpi:1 "$work/out/image.tar"
}
