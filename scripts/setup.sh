#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and nothing else.
#   scripts/setup.sh           to build Tapline and run its ordinary tests
#   scripts/setup.sh --tests   also for the system tier of tests
#   scripts/setup.sh --lab     also for scripts/lab/run.py
set -euo pipefail

build_packages=(
  build-essential pkg-config
  clang libclang-dev m4 libelf-dev zlib1g-dev # AF_XDP
  libssl-dev libsasl2-dev                     # Kafka's TLS and Kerberos
)

# For both the system tier and the lab.
network_packages=(
  python3 curl chromium
  iproute2 ethtool                        # veth pairs in network namespaces
  freeradius freeradius-utils             # a RADIUS server and client
  kea-dhcp4-server isc-dhcp-relay busybox # a DHCP server, relay and client
  nghttp2-client nghttp2-server           # an HTTP/2 client and server
)

lab_packages=(nftables dnsmasq-base iperf3 openssl procps)

test_packages=(
  python3-thrift python3-venv shellcheck
  libdpdk-dev          # --driver dpdk
  redis-server         # tapline aaa
  tcpreplay            # sends test frames
  protobuf-compiler    # reads records by the .proto file
  kcat xz-utils        # the manual's commands
  nfdump pmacct tshark # IPFIX collectors and a decoder
  prometheus           # promtool
  postgresql mariadb-server-core mariadb-client-core # analytics sinks
)

fail() {
  echo "setup: $1" >&2
  exit "${2:-1}"
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_missing() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null || fail "as root, run: apt-get install ${missing[*]}"
  echo "setup: installing ${missing[*]}" >&2
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

case "$*" in
  "") packages=("${build_packages[@]}") ;;
  --tests) packages=("${build_packages[@]}" "${network_packages[@]}" "${test_packages[@]}") ;;
  --lab) packages=("${build_packages[@]}" "${network_packages[@]}" "${lab_packages[@]}") ;;
  *) fail "usage: scripts/setup.sh [--tests | --lab]" 2 ;;
esac

command -v apt-get >/dev/null || fail "this is not Debian or Ubuntu: install your system's equivalents of ${packages[*]}"
command -v cargo >/dev/null || fail "Rust is missing: install it from https://rustup.rs, then run this again"
install_missing "${packages[@]}"

if (($#)) && ! command -v micromamba >/dev/null; then
  fail "Kafka comes through micromamba, which Debian does not package: put it on PATH (see https://mamba.readthedocs.io)"
fi
if [[ $* == --tests ]]; then
  node -e 'process.exit(Number(parseInt(process.versions.node) < 26))' 2>/dev/null ||
    fail "the console's lints and tests need Node.js 26 or later: install it from https://nodejs.org, then run this again"
  cd "$(dirname "$0")/../analytics/console"
  [[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent
fi
