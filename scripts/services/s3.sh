#!/usr/bin/env bash
# SeaweedFS as an S3 server with the bucket `tapline` on the loopback interface, for tests.
# The access key is `tapline`, and the secret key `tapline-test`.
set -euo pipefail
# shellcheck source=scripts/services/common.sh
source "$(dirname "$0")/common.sh"

stop_signal=KILL
export AWS_ACCESS_KEY_ID=tapline AWS_SECRET_ACCESS_KEY=tapline-test

exec_server() {
  [[ -d $cache/seaweedfs ]] || micromamba create -y -q -p "$cache/seaweedfs" -c conda-forge seaweedfs
  exec "$cache/seaweedfs/bin/weed" server -dir="$dir" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
    -master.volumeSizeLimitMB=64 -volume.max=100 -master.port="$(find_free_port)" -volume.port="$(find_free_port)" \
    -filer.port="$(find_free_port)" -s3 -s3.port="$port"
}
put_object() {
  curl -fsS --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -X PUT "$(get_url)/$1"
}
is_ready() { put_object tapline || put_object tapline/ready; }
get_url() { echo "http://127.0.0.1:$port"; }

main "$@"
