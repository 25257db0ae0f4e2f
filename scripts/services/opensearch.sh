#!/usr/bin/env bash
# An OpenSearch node from conda-forge on the loopback interface, for tests.
set -euo pipefail
# shellcheck source=scripts/services/common.sh
source "$(dirname "$0")/common.sh"

exec_server() {
  # It is installed in DIR, where an unprivileged user can read it.
  [[ -d env ]] || micromamba create -y -q -p "$dir/env" -c conda-forge opensearch
  local home
  home=$(dirname "$(dirname "$(find "$dir/env" -name opensearch-env -type f -print -quit)")")
  mkdir -p "$home/plugins" "$home/logs"
  export OPENSEARCH_JAVA_HOME=$dir/env/lib/jvm OPENSEARCH_JAVA_OPTS='-Xms512m -Xmx512m -XX:TieredStopAtLevel=1'
  exec_unprivileged "$home/bin/opensearch" -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 -Ehttp.port="$port" \
    -Etransport.port="$(find_free_port)" -Ecluster.routing.allocation.disk.threshold_enabled=false -Epath.data="$dir/data"
}
is_ready() { curl -fsS --noproxy '*' "$(get_url)/_cluster/health?wait_for_status=yellow"; }
get_url() { echo "http://127.0.0.1:$port"; }

main "$@"
