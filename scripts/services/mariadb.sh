#!/usr/bin/env bash
# A MariaDB server without passwords on the loopback interface, for tests.
set -euo pipefail
# shellcheck source=scripts/services/common.sh
source "$(dirname "$0")/common.sh"

exec_server() {
  mkdir -p data/tapline
  PATH=$PATH:/usr/sbin exec_unprivileged mariadbd --no-defaults --datadir="$dir/data" --socket="$dir/socket" \
    --bind-address=127.0.0.1 --port="$port" --skip-grant-tables --innodb-log-file-size=8M
}
is_ready() { mariadb --no-defaults -h127.0.0.1 -P"$port" -uroot -e 'SELECT 1' tapline; }
get_url() { echo "mysql://root@127.0.0.1:$port/tapline"; }

main "$@"
