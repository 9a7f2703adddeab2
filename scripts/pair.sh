#!/usr/bin/env bash
# pair.sh TOOL ARGUMENT...
# Runs a benchmark's server and then its client on this machine, and prints the client's output.
# The tool takes its TCP port as -p, and the client takes the server's name as its last argument.
# fi_pingpong, qperf and rstream, which differ, are known too.
# PAIR_CPUS=SERVER,CLIENT pins the two ends, PAIR_SECONDS bounds each, and PAIR_ADDRESS replaces
# 127.0.0.1. For a server that listens through rdma_cm, PAIR_UHCA names the uhca command.
# With PAIR_SERVER_FABRIC, that command runs the server on that fabric.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

(($# > 0)) || die "name a benchmark, as in: scripts/pair.sh ib_send_bw -s 65536"
limit=${PAIR_SECONDS-300}
address=${PAIR_ADDRESS-127.0.0.1}

# port_in_state PORT STATE, in the kernel's hexadecimal
port_in_state() {
    grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ $2" /proc/net/tcp /proc/net/tcp6
}

# Below the ports that the kernel hands out, so that no other connection takes it meanwhile.
until port=$((20000 + RANDOM % 10000)) && ! port_in_state "$port" ''; do :; done

case $1 in
fi_pingpong) serve=("$@" -B "$port") ask=("$@" -P "$port" "$address") ;;
rstream) serve=("$@" -p "$port") ask=("$@" -p "$port" -s "$address") ;;
qperf) serve=(qperf -lp "$port") ask=(qperf -lp "$port" "$address" "${@:2}" quit) ;;
*) serve=("$@" -p "$port") ask=("$@" -p "$port" "$address") ;;
esac
if [[ -v PAIR_SERVER_FABRIC ]]; then
    serve=(env "UHCA_FABRIC=$PAIR_SERVER_FABRIC" "$PAIR_UHCA" run --node server -- "${serve[@]}")
fi
if [[ -v PAIR_CPUS ]]; then
    serve=(taskset -c "${PAIR_CPUS%,*}" "${serve[@]}")
    ask=(taskset -c "${PAIR_CPUS#*,}" "${ask[@]}")
fi

log=$(mktemp)
timeout "$limit" "${serve[@]}" >"$log" 2>&1 &
server=$!
trap 'kill $(jobs -p) 2>/dev/null || true; rm -f "$log"' EXIT

failed() {
    cat "$log" >&2
    die "$1 failed"
}

listens() {
    port_in_state "$port" 0A || [[ -v PAIR_UHCA && -v UHCA_FABRIC &&
        $("$PAIR_UHCA" connections) == *listening*":$port "* ]]
}

until listens; do
    kill -0 "$server" 2>/dev/null || failed "the server of $1"
    sleep 0.01
done
timeout --foreground "$limit" "${ask[@]}" || failed "the client of $1"
wait "$server" || failed "the server of $1"
