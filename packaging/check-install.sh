#!/usr/bin/env bash
# Installs Tapline in both ways that users do, and runs the demo and a live capture from each as a user other than root.
#   packaging/check-install.sh deb [PROGRAM]    the package, of a release build or of PROGRAM
#   packaging/check-install.sh git [FLAG]...    cargo install --git of the committed tree, with these flags (--debug)
# For tapline-analytics and the services under systemd, see check-systemd.sh.
# Run it as root. The package and the network live in throw-away namespaces, so the host is left as it was.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
packet_count=20000

exit_with_error() {
  echo "check-install: $1" >&2
  exit 1
}

install_package() {
  local directory
  for directory in usr etc var; do
    mkdir -p "$work/overlay/$directory"/{upper,work}
    mount -t overlay overlay -o "lowerdir=/$directory,upperdir=$work/overlay/$directory/upper,workdir=$work/overlay/$directory/work" "/$directory"
  done
  # Hides the host's systemd from the package's scripts.
  mount -t tmpfs tmpfs /run
  dpkg --path-include='/usr/share/*' --install "$1"
  systemd-analyze verify /lib/systemd/system/tapline.service
  install -d -o tapline -g tapline -m 700 /var/lib/tapline
  sed -i 's/^# interface = .*/interface = ["tap0"]/' /etc/tapline/tapline.toml
}

# PROGRAM USER FLAG...: the demo, then a capture with no capabilities but the unit's.
run_demo_and_capture() {
  local program=$1 user=$2 capabilities probe
  shift 2
  local as_user=(setpriv "--reuid=$user" "--regid=$(id -g "$user")" --clear-groups --no-new-privs)
  capabilities=-all$(sed -n 's/^AmbientCapabilities=/ /p' "$checkout/packaging/tapline.service" | sed 's/ CAP_/,+/g' | tr '[:upper:]' '[:lower:]')
  install -d -o "$user" "$work/home"
  cd "$work/home"

  ip link set lo up
  ip address add 127.0.0.2/8 dev lo
  "${as_user[@]}" "$program" demo

  echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
  ip link add tap0 type veth peer name wire0
  ip link set tap0 up
  ip link set wire0 up
  "${as_user[@]}" "--inh-caps=$capabilities" "--ambient-caps=$capabilities" "--bounding-set=$capabilities" \
    "$program" capture "$@" --output records.json 2>log &
  probe=$!
  until grep -qs 'capturing on tap0 (XDP' log; do
    kill -0 "$probe" || exit_with_error "the capture did not start: $(<log)"
    sleep 0.1
  done
  "$program" generate --profile requests --packets "$packet_count" --rate 5000 -i wire0 --answers expected.json
  kill -TERM "$probe"
  wait "$probe" || exit_with_error "the capture failed: $(<log)"
  cat log

  local expected actual
  expected=$(grep -c '"type":"http"' expected.json)
  actual=$(grep -c '"type":"http"' records.json)
  ((actual == expected)) || exit_with_error "$actual HTTP records, where $expected were sent"
  echo "check-install: the demo ran, and a capture as $user gave all $actual HTTP records"
}

run_in_namespaces() {
  unshare --mount --net --pid --fork --kill-child --mount-proc "$checkout/packaging/check-install.sh" "$@"
}

if [[ ${1:-} == deb || ${1:-} == git ]]; then
  work=$(mktemp -d)
  export work
  trap 'rm -rf "$work"' EXIT
  chmod 755 "$work"
fi

case ${1:-} in
  deb)
    package=$("$checkout/packaging/build-deb.sh" "${@:2}")
    run_in_namespaces inside-deb "$package"
    ;;
  git)
    cargo install --locked --git "file://$checkout" --root "$work/cargo" "${@:2}" tapline
    run_in_namespaces inside-git
    ;;
  inside-deb)
    (($$ == 1)) || exit_with_error "$1 is for this script's own use"
    mkdir "$work/overlay"
    mount -t tmpfs tmpfs "$work/overlay"
    install_package "$2"
    run_demo_and_capture /usr/bin/tapline tapline --config /etc/tapline/tapline.toml
    dpkg --purge tapline
    ;;
  inside-git)
    (($$ == 1)) || exit_with_error "$1 is for this script's own use"
    run_demo_and_capture "$work/cargo/bin/tapline" nobody -i tap0 --state-dir state
    ;;
  *) echo "usage: packaging/check-install.sh deb [PROGRAM] | git [FLAG]..." >&2 && exit 2 ;;
esac
