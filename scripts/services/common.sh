#!/usr/bin/env bash
# Shared by the scripts that each run one test server. Such a script defines three functions and calls `main`:
#   exec_server  replaces the shell with the server, on 127.0.0.1:$port, with its state in $dir
#   is_ready     succeeds once the server accepts requests
#   get_url      prints its URL

# shellcheck disable=SC2034 # The scripts that source this one use these.
cache=${TAPLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tapline}

# Below the ephemeral port range, so that the port stays free while the server is down.
find_free_port() {
  local port
  while port=$((10000 + SRANDOM % 12000)) && [[ -n $(ss -Htan "sport = :$port") ]]; do :; done
  echo "$port"
}

# For the servers that refuse to run as root.
exec_unprivileged() {
  ((EUID == 0)) || exec "$@"
  chown -R nobody "$dir"
  exec setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
}

is_running() { [[ -f pid && $(readlink "/proc/$(<pid)/cwd") == "$dir"* ]]; }

main() {
  if [[ $# != 2 || ! $1 =~ ^(start|stop)$ ]]; then
    echo "usage: ${0##*/} start|stop DIR    (start prints the server's URL, which stays the same for a DIR)" >&2
    exit 2
  fi
  dir=$(realpath -m "$2")
  mkdir -p "$dir" && cd "$dir" || exit
  if [[ $1 == stop ]]; then
    if is_running; then kill "-${stop_signal:-TERM}" "$(<pid)"; fi
    while is_running; do sleep 0.1; done
    return
  fi
  [[ -f port ]] || find_free_port >port
  port=$(<port)
  if ! is_running; then
    exec_server >log 2>&1 </dev/null &
    echo $! >pid
  fi
  until is_ready >/dev/null 2>&1; do
    if ! is_running || ((SECONDS > 900)); then
      echo "The server did not start:" >&2
      tail log >&2
      exit 1
    fi
    sleep 0.3
  done
  get_url
}
