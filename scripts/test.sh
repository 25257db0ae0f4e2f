#!/usr/bin/env bash
# Runs the tests.
#   scripts/test.sh            those that need neither root nor a service
#   scripts/test.sh --system   all of them; run it as root, after scripts/setup.sh --tests
set -euo pipefail
cd "$(dirname "$0")/.."

case "$*" in
  "") tier=() ;;
  --system) tier=(--all-features -- --include-ignored) ;;
  *) echo "usage: scripts/test.sh [--system]" >&2 && exit 2 ;;
esac
if [[ $* == --system ]] && ((EUID != 0)); then
  echo "The system tier makes network namespaces and loads XDP programs: run it as root." >&2
  exit 1
fi

status=0
cargo test --locked --workspace --no-fail-fast "${tier[@]}" || status=1
if [[ $* == --system ]]; then
  npm --prefix analytics/console test --silent || status=1
fi

# Public captures keep their own licences, so they live beside the repository and not in it.
conformance=../shared/conformance
check() {
  python3 "$conformance/$1" "${CARGO_TARGET_DIR:-target}/debug/tapline" ${2:+"$conformance/$2"} "${@:3}" || status=1
}
if [[ -d $conformance ]]; then
  check check.py
  check check.py http2
  check check_signalling.py
  check check_applications.py applications --min-recall 0.95 --max-false-labels 0.002
  check check_cases.py cases/attribution
  check check_cases.py cases/flows
  check check_cases.py cases/identity
  check check_cases.py cases/traffic
  python3 scripts/check-nat.py "${CARGO_TARGET_DIR:-target}/debug/tapline" "$conformance/nat" || status=1
else
  echo "Skipped the public captures: $conformance does not exist." >&2
  [[ -z ${CI:-} ]] || status=1
fi
exit "$status"
