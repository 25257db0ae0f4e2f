#!/usr/bin/env bash
# Runs the three services under systemd in a clean Debian container, and upgrades them with their state in place.
#   packaging/check-systemd.sh RELEASED_PROBE.deb PROBE.deb ANALYTICS.deb
# RELEASED_PROBE.deb is the package of release 0.1.0. Run it as root, after scripts/setup.sh --tests and with debootstrap
# and systemd-container installed. The container and the broker have a network namespace of their own.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
cache=${TAPLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tapline}
kafka=$checkout/scripts/services/kafka.sh
analytics=(tapline-analytics --config /etc/tapline-analytics/tapline-analytics.toml)

exit_with_error() {
  echo "check-systemd: $1" >&2
  if [[ -n ${init_pid:-} ]]; then run journalctl --no-pager --lines 60 --unit 'tapline*' >&2; fi
  exit 1
}

# Runs a command in the container.
run() { nsenter --target "$init_pid" --mount --pid --uts --ipc env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"; }

wait_until() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || exit_with_error "timed out waiting for: $*"
    sleep 1
  done
}

check_equal() { [[ $2 == "$3" ]] || exit_with_error "$1: expected $3, found $2"; }
get_property() { run systemctl show --value --property "$2" "$1"; }
get_metric() { curl --silent --fail http://127.0.0.1:9817/metrics | awk -v name="tapline_$1" '$1 == name { print $2 }'; }
has_metric() { test "$(get_metric "$1")" "$2" "$3"; }
has_logged() { run journalctl --unit "$1" --grep "$2"; }
can_hand_over() { [[ $(get_property tapline StatusText) == SIGUSR2* ]]; }
has_restarted() { (($(get_property "$1" NRestarts) > 0)); }
install_package() { run dpkg --force-confold --install "/packages/$1.deb" >/dev/null; }
count_records() { run "${analytics[@]}" query --format csv "SELECT count(*) FROM records WHERE $1" | tail -1; }
has_records() { [[ $(count_records "$1") == "$2" ]]; }

# SEED RATE: sends generated traffic, and adds its expected records to expected-SEED.json.
send_traffic() {
  run tapline generate --profile requests --packets 4000 --seed "$1" --rate "$2" -i wire0 --answers "/tmp/expected-$1.json"
}

send_accounting() {
  echo "Acct-Status-Type=Start, Acct-Session-Id=$1, User-Name=$1, Framed-IP-Address=$2" |
    radclient -r 10 127.0.0.1 acct accounting-secret >/dev/null
}

boot_container() {
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo
  sysctl -qew net.ipv6.conf.default.disable_ipv6=1
  ip link add tap0 up type veth peer name wire0
  ip link set wire0 up
  mount -t tmpfs tmpfs /run
  systemd-nspawn --quiet --boot --directory "$work/root" --register=no --keep-unit --console=passive --link-journal=no \
    --resolv-conf=off --capability=CAP_NET_ADMIN,CAP_BPF,CAP_PERFMON,CAP_IPC_LOCK --system-call-filter=bpf \
    --rlimit=RLIMIT_MEMLOCK=infinity >"$work/boot.log" 2>&1 &
  wait_until pgrep --parent $! --exact systemd
  init_pid=$(pgrep --parent $! --exact systemd)
  wait_until run systemctl is-active multi-user.target
}

check_upgrade_from_release() {
  install_package released
  sed -i 's|^# interface = .*|interface = ["tap0"]\nworkers = 1\naaa-from = ["172.16.0.0/12"]|; s/localhost:/127.0.0.1:/' \
    "$work/root/etc/tapline/tapline.toml"
  run systemctl enable --quiet --now tapline
  wait_until has_logged tapline 'capturing on tap0'
  send_traffic 1 2000
  wait_until has_metric records_spooled -gt 0
  local session_count old_pid
  sleep 2 # The metrics are updated once a second.
  session_count=$(get_metric sessions_open) old_pid=$(get_property tapline MainPID)
  ((session_count > 0)) || exit_with_error "the released probe has no sessions"

  install_package probe
  [[ $(get_property tapline MainPID) != "$old_pid" ]] || exit_with_error "the upgrade did not restart the released probe"
  wait_until can_hand_over
  wait_until has_metric sessions_open -eq "$session_count"
  echo "passed: the upgrade from the release kept $session_count sessions"
}

check_takeover() {
  local old_pid sender
  send_traffic 2 150 &
  sender=$!
  # The second upgrade begins while the first one's predecessor is still running.
  for _ in 1 2; do
    old_pid=$(get_property tapline MainPID)
    install_package probe
    [[ $(get_property tapline MainPID) != "$old_pid" ]] || exit_with_error "no successor took over"
  done
  wait "$sender"
  wait_until can_hand_over
  check_equal "takeovers" "$(has_logged tapline 'the takeover is complete' | grep -c complete)" 2
  check_equal "restarts of the probe" "$(get_property tapline NRestarts)" 0
  run systemctl reload tapline

  old_pid=$(get_property tapline MainPID)
  sed -i 's/^workers = 1/workers = 2/' "$work/root/etc/tapline/tapline.toml"
  [[ $(install_package probe 2>&1) == *"has not taken over"* ]] || exit_with_error "a refused takeover was not reported"
  check_equal "the probe after a refused takeover" "$(get_property tapline MainPID)" "$old_pid"
  sed -i 's/^workers = 2/workers = 1/' "$work/root/etc/tapline/tapline.toml"
  echo "passed: two upgrades took over under traffic, and one with other settings was refused"
}

check_analytics() {
  local state=/var/lib/tapline-analytics stored_count request_count is_new
  install_package analytics
  sed -i 's/localhost:/127.0.0.1:/' "$work/root/etc/tapline-analytics/tapline-analytics.toml"
  install -d "$work/root$state/archive"
  tar -xzf "$checkout/analytics/tests/fixtures/store-v1.tar.gz" --strip-components=1 -C "$work/root$state/archive"
  run chown -R tapline-analytics: "$state"
  stored_count=$(count_records true)
  is_new="time >= '$start_time'"

  "$kafka" start "$work/kafka" --port 9092 >/dev/null
  run systemctl enable --quiet --now tapline-analytics
  request_count=$(run sh -c 'cat /tmp/expected-*.json' | grep -c '"type":"http"')
  wait_until has_records "$is_new AND type = 'http'" "$request_count"
  check_equal "records of the version 1 store" "$(count_records "NOT $is_new")" "$stored_count"

  # Root's commands must leave the store readable by the service.
  local token
  token=$(run "${analytics[@]}" user add check --role admin)
  run "${analytics[@]}" erase --subscriber unknown --yes >/dev/null
  install_package analytics
  wait_until curl --silent --fail http://127.0.0.1:8470/health
  check_equal "root's erasure in the audit table" "$(curl --silent --header "Authorization: Bearer $token" \
    --data "SELECT count(*) AS n FROM access_audit WHERE action = 'erase'" http://127.0.0.1:8470/api/sql)" '{"rows":[{"n":1}]}'
  run "${analytics[@]}" verify >/dev/null
  check_equal "restarts of the analytics" "$(get_property tapline-analytics NRestarts)" 0
  echo "passed: the archive has its $stored_count old records, and all $request_count requests that were spooled by both versions"
}

check_accounting_server() {
  echo accounting-secret >"$work/root/etc/tapline/secrets"
  # dpkg kept the released settings file, which has no such section.
  printf '%s\n' '[aaa]' 'redis = "redis://127.0.0.1"' 'aaa-secrets = "/etc/tapline/secrets"' >>"$work/root/etc/tapline/tapline.toml"
  run systemctl enable --quiet --now tapline-aaa
  wait_until has_restarted tapline-aaa
  redis-server --bind 127.0.0.1 --appendonly yes --dir "$work" >/dev/null &
  send_accounting first 100.64.0.1
  install_package probe
  send_accounting second 100.64.0.2
  run systemctl stop tapline-aaa
  wait_until has_logged tapline-aaa '2 sessions open'
  echo "passed: the accounting server waited for Redis, and kept its sessions through an upgrade"
}

check_crash_and_removal() {
  wait_until can_hand_over
  run systemctl kill --kill-who=main --signal=KILL tapline
  wait_until has_restarted tapline
  wait_until can_hand_over
  for unit in tapline tapline-aaa tapline-analytics; do run systemd-analyze security --no-pager "$unit" | tail -1; done
  run dpkg --purge tapline tapline-analytics >/dev/null
  for unit in tapline tapline-analytics; do
    check_equal "$unit after its removal" "$(get_property "$unit" ActiveState)" inactive
  done
  run test -f /var/lib/tapline/sessions -a -d /var/lib/tapline-analytics/archive/records
  echo "passed: a successor that crashes is restarted, and purging keeps the state"
}

if [[ ${1:-} == inside ]]; then
  (($$ == 1)) || exit_with_error "$1 is for this script's own use"
  # A health record has the time at which its minute began.
  work=$2 start_time=$(date -u +%FT%H:%M:00Z)
  boot_container
  check_upgrade_from_release
  check_takeover
  check_analytics
  check_accounting_server
  check_crash_and_removal
  run systemctl poweroff 2>/dev/null
  wait_until test ! -e "/proc/$init_pid"
  exit
fi

(($# == 3)) || { echo "usage: packaging/check-systemd.sh RELEASED_PROBE.deb PROBE.deb ANALYTICS.deb" >&2 && exit 2; }
# shellcheck source=/dev/null
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
dependencies=$(for package; do dpkg-deb --field "$package" Depends; done | sed 's/ ([^)]*)//g; s/, /\n/g' | sort -u | paste -sd,)
base=$cache/$suite-$(cksum <<<"$dependencies" | cut -d' ' -f1)
if [[ ! -d $base ]]; then
  rm -rf "$base.part"
  unshare --mount debootstrap --variant=minbase --include="systemd,systemd-sysv,procps,$dependencies" "$suite" "$base.part" \
    ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >/dev/null
  mv "$base.part" "$base"
fi
"$kafka" install
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -a "$base" "$work/root"
for name in released probe analytics; do install -D "$1" "$work/root/packages/$name.deb" && shift; done
unshare --mount --net --pid --fork --kill-child --mount-proc "$0" inside "$work"
