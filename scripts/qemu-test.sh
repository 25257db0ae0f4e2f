#!/usr/bin/env bash
# Checks what veth cannot: true zero-copy AF_XDP (virtio-net) and a PCI driver of DPDK (e1000e) on a recent kernel, and
# copy mode on Linux 5.10.
#   scripts/qemu-test.sh PROGRAM [recent|5.10]     PROGRAM is a tapline built with --release --features dpdk
# It boots emulated guests whose NICs are wired only to each other, sends generated traffic inside them, and compares
# the captured records with those of a replay. Needs qemu-system-x86, busybox-static, cpio and debian-archive-keyring.
set -euo pipefail

program=$(realpath "${1:?usage: scripts/qemu-test.sh PROGRAM [recent|5.10]}")
script_directory=$(cd "$(dirname "$0")" && pwd)
cache_directory=${TAPLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tapline}/guest-kernels
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
guest_root=$work_directory/root

# fetch_kernel NAME: unpacks a kernel of Debian into the cache, without installing it.
fetch_kernel() {
  local mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian} directory=$work_directory/$1 suite image package packages
  local apt=(-o "Dir::Etc::SourceList=$directory/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$directory/lists"
    -o "Dir::Cache=$directory" -o Dir::State::Status=/dev/null -o "APT::Sandbox::User=$(id -un)")
  # Zero-copy on virtio-net needs a newer kernel than most hosts run.
  if [[ $1 == recent ]]; then suite=trixie-backports; else suite=bullseye; fi
  mkdir -p "$directory/lists/partial" "$directory/kernel" "$cache_directory/$1"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$directory/sources.list"
  apt-get "${apt[@]}" -qq update
  image=$(apt-cache "${apt[@]}" depends linux-image-amd64 | sed -n 's/.*Depends: linux-image-//p')
  if [[ $1 == recent ]]; then packages=("linux-binary-$image" "linux-modules-$image"); else packages=("linux-image-$image"); fi
  (cd "$directory" && apt-get "${apt[@]}" -qq download "${packages[@]}")
  for package in "$directory"/*.deb; do dpkg-deb -x "$package" "$directory/kernel"; done
  find "$directory/kernel" -regextype egrep \
    -regex '.*/(virtio|virtio_ring|virtio_pci|failover|net_failover|virtio_net|uio|uio_pci_generic)\.ko(\.xz)?' \
    -exec cp {} "$cache_directory/$1" \;
  find "$cache_directory/$1" -name '*.xz' -exec xz -df {} +
  cp "$(find "$directory/kernel" -type f -name 'vmlinuz*' -print -quit)" "$cache_directory/$1/vmlinuz"
}

# Copies a program or library into the guest, with the libraries that it needs.
copy_to_guest() {
  install -D "$1" "$guest_root/$2"
  { ldd "$1" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } | xargs -r cp -Ln --parents -t "$guest_root"
}

mkdir -p "$guest_root"/{dev,proc,sys,tmp,run,var/run}
copy_to_guest "$(command -v busybox)" bin/busybox
copy_to_guest "$(command -v ethtool)" bin/ethtool
copy_to_guest "$(command -v setpriv)" usr/bin/setpriv
copy_to_guest "$program" bin/tapline
drivers=$(dirname "$(find "$(pkg-config --variable=libdir libdpdk)/dpdk" -name 'librte_bus_pci.so' -print -quit)")
for driver in "$drivers"/librte_{bus_pci,mempool_ring,net_e1000}.so.*.*; do copy_to_guest "$driver" "$driver"; done
install "$script_directory/qemu-init.sh" "$guest_root/init"

virtio='virtio-net-pci,disable-legacy=on,iommu_platform=on,rx_queue_size=1024'
for kernel in ${2:-recent 5.10}; do
  [[ -f $cache_directory/$kernel/vmlinuz ]] || fetch_kernel "$kernel"
  rm -rf "$guest_root/modules"
  install -D -t "$guest_root/modules" "$cache_directory/$kernel"/*.ko
  (cd "$guest_root" && find . | cpio --quiet -o -H newc) >"$work_directory/initrd"
  timeout --foreground "${QEMU_SECONDS:-1800}" qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2G -nodefaults -display none -no-reboot \
    -kernel "$cache_directory/$kernel/vmlinuz" -initrd "$work_directory/initrd" -append 'console=ttyS0 quiet panic=-1 no_timer_check ipv6.disable=1' \
    -serial stdio \
    -netdev hubport,id=wire0,hubid=0 -device "$virtio,netdev=wire0,addr=3,romfile=" \
    -netdev hubport,id=tap0,hubid=0 -device "$virtio,netdev=tap0,addr=4,romfile=" \
    -netdev hubport,id=wire1,hubid=1 -device "$virtio,netdev=wire1,addr=5,romfile=" \
    -netdev hubport,id=tap1,hubid=1 -device e1000e,netdev=tap1,addr=6,romfile= </dev/null | tee "$work_directory/console"
  grep -q '^all passed' "$work_directory/console"
done
