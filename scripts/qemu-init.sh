#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the guest that scripts/qemu-test.sh boots. eth0 is wired to eth1, and eth2 to the e1000e.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
trap 'poweroff -f' EXIT
set -e
cd /tmp
for module in virtio virtio_ring virtio_pci failover net_failover virtio_net uio uio_pci_generic; do
  # A kernel has some of them built in.
  if [ -f "/modules/$module.ko" ]; then insmod "/modules/$module.ko"; fi
done
for link in lo eth0 eth1 eth2; do ip link set "$link" up; done
sysctl -qw vm.nr_hugepages=256
uname -sr

traffic="--profile mobile --packets 6000"
options="--workers 2 --aaa-from 172.16.0.0/12 --state-dir state"
launcher=

# Prints the records without their times, and then only the sums of the flows, which a minute boundary may split.
normalize_records() {
  grep -Ev '"type":"(flow|health)"' "$1" | sed -E 's/"(time|latency_us)":[^,}]*,?//g' | sort
  grep '"type":"flow"' "$1" | tr ',}' '[\n*]' | awk -F: '/^"(packets|bytes)_/ { sum[$1] += $2 } END { for (k in sum) print k, sum[k] }' | sort
}

# Waits until the probe with the id $2 has written $1 to the log.
wait_for_log() {
  until grep -qs "$1" log; do
    kill -0 "$2" || { cat log && exit; }
    sleep 0.2
  done
}

# shellcheck disable=SC2086
start_probe() {
  rm -rf state log captured.json # The same traffic is sent again, and must not find the previous run's sessions.
  $launcher tapline capture $options --output captured.json "$@" 2>>log &
  probe=$!
  wait_for_log "capturing on" $probe
  sleep 3 # The link is renegotiated.
}

stop_probe() {
  sleep 1
  kill -INT "$probe"
  wait "$probe" || { cat log && exit; }
  cat log
}

compare_records() {
  normalize_records captured.json >captured
  cmp captured replayed || { diff replayed captured | head -20 && exit; }
  echo "passed: $1, $(wc -l <captured.json) records"
}

# check_capture EXPECTED_LOG_TEXT SENDING_INTERFACE CAPTURE_FLAGS...
# shellcheck disable=SC2086
check_capture() {
  expected_text=$1 sending_interface=$2
  shift 2
  start_probe "$@"
  tapline generate $traffic -i "$sending_interface" --rate 1000
  stop_probe
  grep -q "$expected_text" log
  compare_records "$expected_text"
}

# check_takeover CAPTURE_FLAGS...: each packet must be processed by one of two probes, or be counted as lost.
# shellcheck disable=SC2086
check_takeover() {
  start_probe "$@" --attribution-delay 2s --report old.json
  tapline generate $traffic -i eth0 --rate 200 2>sent &
  sender=$! old_probe=$probe
  sleep 5
  tapline capture $options --output captured.json "$@" --attribution-delay 2s --report new.json --take-over 2>>log &
  probe=$!
  wait_for_log "the takeover is complete" $probe
  wait $old_probe
  wait $sender
  stop_probe
  # virtio-net also reports packets that are lost while the sockets are bound again, so `received` may be higher.
  [ "$(($(sum_counts processed) + $(sum_counts takeover)))" = "$(grep -o '[0-9]* packets' sent | head -1 | cut -d' ' -f1)" ] || { cat sent old.json new.json && exit; }
  if [ "$(sum_counts takeover)" = 0 ]; then
    compare_records "takeover"
  elif uname -r | grep -q '^5'; then
    echo "passed: takeover, $(sum_counts takeover) packets counted as lost"
  else
    exit
  fi
}

sum_counts() {
  for report in old.json new.json; do tr -d ' ' <$report | grep -o "\"$1\":[0-9]*" | head -1; done | awk -F: '{ sum += $2 } END { print sum + 0 }'
}

# shellcheck disable=SC2086
tapline generate $traffic --output - | tapline replay - >replayed.json
normalize_records replayed.json >replayed
ip link set eth0 mtu 3000
ip link set eth1 mtu 3000
ip link set eth2 mtu 3000

if uname -r | grep -q '^5'; then
  # This kernel charges BPF maps to the locked-memory limit, whose default is 64 KiB.
  ulimit -l 64
  check_capture "native mode, copying" eth0 -i eth1 -i eth2 --shunt
  launcher="/usr/bin/setpriv --bounding-set -sys_resource"
  if $launcher tapline doctor -i eth1 -i eth2 --workers 2 --shunt >log; then cat log && exit; fi
  grep -A2 'FAIL.*[Ll]ocked' log
  if $launcher tapline capture -i eth1 -i eth2 --workers 2 --shunt --state-dir state 2>log; then exit; fi
  grep 'ulimit -l' log
  echo "passed: a locked-memory limit that cannot be raised is reported"
  launcher=
  check_takeover -i eth1
  echo "all passed"
  exit
fi

tapline doctor -i eth1 --workers 2
check_capture zero-copy eth0 -i eth1 --xdp-mode zero-copy
check_capture shunting eth0 -i eth1 --xdp-mode zero-copy --shunt --busy-poll
check_takeover -i eth1 --xdp-mode zero-copy

echo "8086 10d3" >/sys/bus/pci/drivers/uio_pci_generic/new_id
tapline doctor --driver dpdk -i 0000:00:06.0
# This driver offers no RSS, so the second worker is fed by the hand-off.
check_capture "DPDK, 1 queue" eth2 --driver dpdk -i 0000:00:06.0
echo "all passed"
