#!/bin/sh
# Keeps Switchboard answering on a machine without systemd. Run it from cron:
#
#   */2 * * * * PATH=/usr/local/bin:/usr/bin:/bin /path/to/watchdog.sh [RESTART COMMAND...]
#
# If /healthz fails twice, it writes a line to logs/watchdog.log and runs the command. Without one,
# it kills this home's core and edge, which `sb up` then replaces, or starts `sb up` if none runs.
set -eu
umask 077

if [ -n "${SB_HOME:-}" ]; then
    home=$SB_HOME
elif [ -e "$HOME/switchboard/config/connections.yaml" ] && [ ! -e "$HOME/.switchboard/config/connections.yaml" ]; then
    home=$HOME/switchboard
else
    home=$HOME/.switchboard
fi
logs=${SB_LOG_DIR:-$home/logs}
url=http://127.0.0.1:${SB_PORT:-3930}/healthz

is_healthy() {
    # The token goes through a pipe, since any user can read a command line.
    if [ -n "${SB_HEALTHZ_TOKEN:-}" ]; then printf 'Authorization: Bearer %s\n' "$SB_HEALTHZ_TOKEN"; fi |
        curl --silent --fail --noproxy '*' --max-time "${SB_WATCHDOG_TIMEOUT:-10}" --header @- --output /dev/null "$url"
}

is_named() {
    [ -n "$1" ] && [ "$(basename "$(ps -o comm= -p "$1" || true)")" = "$2" ]
}

command -v curl >/dev/null || { echo "watchdog.sh: curl is not on PATH" >&2; exit 1; }
is_healthy && exit 0
sleep "${SB_WATCHDOG_PAUSE:-5}"
is_healthy && exit 0

mkdir -p "$logs"
echo "$(date -u +%Y-%m-%dT%H:%M:%SZ) $url failed twice; restarting" >>"$logs/watchdog.log"
[ $# -eq 0 ] || exec "$@"

core=$(cat "${SB_DATA_DIR:-$home/data}/switchboard.pid" 2>/dev/null || true)
# A pid file outlives a crash, and its number may be a stranger's by now.
if is_named "$core" sb-core; then
    supervisor=$(ps -o ppid= -p "$core" | tr -d ' ')
    if is_named "$supervisor" sb; then
        for edge in $(pgrep -P "$supervisor" -x sb-edge); do kill -KILL "$edge"; done
    fi
    kill -KILL "$core"
else
    nohup sb up >>"$logs/up.log" 2>&1 </dev/null &
fi
