#!/usr/bin/env bash
# pair.sh TOOL ARGUMENT...
# Runs a benchmark's server and then its client on this machine, and prints the client's output.
# The tool takes its TCP port as -p, and the client takes the server's name as its last argument.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

(($# > 0)) || die "name a benchmark, as in: scripts/pair.sh ib_send_bw -s 65536"
limit=300 # seconds

# port_in_state PORT STATE, in the kernel's hexadecimal
port_in_state() {
    grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ $2" /proc/net/tcp /proc/net/tcp6
}

# Below the ports that the kernel hands out, so that no other connection takes it meanwhile.
until port=$((20000 + RANDOM % 10000)) && ! port_in_state "$port" ''; do :; done

log=$(mktemp)
timeout "$limit" "$@" -p "$port" >"$log" 2>&1 &
server=$!
trap 'kill $(jobs -p) 2>/dev/null || true; rm -f "$log"' EXIT

failed() {
    cat "$log" >&2
    die "$1 failed"
}

listening=0A
until port_in_state "$port" "$listening"; do
    kill -0 "$server" 2>/dev/null || failed "the server of $1"
    sleep 0.01
done
timeout --foreground "$limit" "$@" -p "$port" 127.0.0.1 || failed "the client of $1"
wait "$server" || failed "the server of $1"
