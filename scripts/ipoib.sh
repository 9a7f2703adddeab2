#!/bin/bash
# Prints iperf3's throughput and ping's round trip over ib0, and over a veth pair of the same MTU.
# UHCA_BIN names another uhca than the built one.
set -euo pipefail

uhca=${UHCA_BIN:-$(dirname -- "$0")/../build/bin/uhca}
if [[ ${1-} != inside ]]; then
    exec unshare --user --map-root-user --net "$uhca" run --private -- "$0" inside
fi

wait_for() {
    local try
    for ((try = 0; try < 300; try++)); do
        "$@" &>/dev/null && return
        sleep 0.1
    done
    "$@"
}

unshare --net iperf3 --server &>/dev/null &
server=$!
trap 'kill "$server"' EXIT
there=(nsenter --target "$server" --net)
wait_for grep -q iperf3 "/proc/$server/comm"

"$uhca" ipoib --node a 10.0.0.1/24 >/dev/null &
"${there[@]}" "$uhca" ipoib --node b 10.0.0.2/24 >/dev/null &
ip link add veth mtu 2044 up type veth peer name veth mtu 2044 netns "$server"
ip address add 10.0.1.1/24 dev veth
"${there[@]}" sh -c 'ip address add 10.0.1.2/24 dev veth; ip link set veth up'

for _ in 1 2 3; do
    for way in ib0=10.0.0.2 veth=10.0.1.2; do
        address=${way#*=}
        wait_for ping -c 1 -W 1 "$address"
        printf '%-5s' "${way%=*}"
        iperf3 --client "$address" --time 2 --format g |
            awk '/sender/ { printf "%6s Gb/s, %s retransmissions, ", $7, $9 }'
        ping -q -f -c 2000 "$address" | awk -F/ '/^rtt/ { print $5 * 1000 " µs round trip" }'
    done
done
