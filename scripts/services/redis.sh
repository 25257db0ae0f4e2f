#!/usr/bin/env bash
# A Redis server on the loopback interface, for tests. It persists nothing.
set -euo pipefail
# shellcheck source=scripts/services/common.sh
source "$(dirname "$0")/common.sh"

exec_server() { exec redis-server --bind 127.0.0.1 --port "$port" --save ''; }
is_ready() { redis-cli -p "$port" ping; }
get_url() { echo "redis://127.0.0.1:$port"; }

main "$@"
