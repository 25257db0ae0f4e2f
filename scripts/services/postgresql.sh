#!/usr/bin/env bash
# A PostgreSQL server without passwords on the loopback interface, for tests.
set -euo pipefail
# shellcheck source=scripts/services/common.sh
source "$(dirname "$0")/common.sh"

PATH=$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
stop_signal=INT

exec_server() {
  [[ -d data ]] || (exec_unprivileged initdb --no-sync --no-locale -E UTF8 -A trust -U tapline data)
  exec_unprivileged postgres -D data -F -h 127.0.0.1 -p "$port" -k '' -c timezone=Asia/Tokyo
}
is_ready() { psql -X "$(get_url)" -c 'SELECT 1'; }
get_url() { echo "postgres://tapline@127.0.0.1:$port/postgres"; }

main "$@"
