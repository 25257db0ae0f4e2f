#!/usr/bin/env bash
# Fuzzes targets side by side, and reports for each how many inputs it ran and whether one failed.
#   fuzz/run.sh [--seconds N] [--seeds DIRECTORY] [TARGET]...
# DIRECTORY holds captures to seed from, besides generated traffic. Needs `cargo install --locked cargo-fuzz`.
set -euo pipefail

seconds=600
captures=()
while [[ ${1:-} == -* ]]; do
  case $1 in
    --seconds) seconds=${2:?give a number of seconds} ;;
    --seeds) mapfile -d '' captures < <(find "$(realpath "${2:?give a directory}")" -type f -name '*cap*' ! -name '*.json' -print0) ;;
    *) sed -n '2,4s/^# //p' "$0" >&2 && exit 2 ;;
  esac
  shift 2
done
cd "$(dirname "$0")"
if (($#)); then targets=("$@"); else mapfile -t targets < <(cargo fuzz list); fi

# The same versions as the program is built with.
cp ../Cargo.lock .
# The parsers are safe Rust, where a fault is a panic, so no sanitizer is needed and stable Rust will do.
cargo fuzz build --sanitizer none --release --debug-assertions
cargo run --quiet --example seed -- "${captures[@]}"
built=target/$(rustc --print host-tuple)/release

mkdir -p logs
declare -A running
trap 'kill "${running[@]}" 2>/dev/null; exit 130' INT TERM
for target in "${targets[@]}"; do
  mkdir -p "corpus/$target" "artifacts/$target"
  nice -n 19 "$built/$target" "corpus/$target" -artifact_prefix="artifacts/$target/" \
    -max_total_time="$seconds" -max_len=4096 -timeout=60 -print_final_stats=1 2>"logs/$target" &
  running[$target]=$!
done

status=0
for target in "${targets[@]}"; do
  if wait "${running[$target]}"; then outcome=passed; else outcome="FAILED: see fuzz/logs/$target" status=1; fi
  runs=$(awk '/number_of_executed_units/ { print $2 }' "logs/$target")
  printf '%-15s %12s inputs  %s\n' "$target" "${runs:-0}" "$outcome"
done
exit $status
