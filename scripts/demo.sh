#!/usr/bin/env bash
# Installs missing packages, builds, and runs Debian's perftest between two processes.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"
# shellcheck source=scripts/figures.sh
source "$root/scripts/figures.sh"

(($# == 0)) || die "there are no options; run it without '$1'"
install_missing build demo
"$root/scripts/build.sh" >&2

# show WHAT TOOL BYTES ITERATIONS
show() {
    local figure
    figure=$(perftest_figure "${@:2}")
    printf '%-16s %-13s %6d B  %10s %s\n' "$1" "$2" "$3" "$figure" "$(unit_of "$2")"
}

echo
echo "Debian's perftest between two processes, on a software mthca0:"
show 'send bandwidth' ib_send_bw 65536 500000
show 'send latency' ib_send_lat 8 500000
show 'write bandwidth' ib_write_bw 65536 500000
show 'write latency' ib_write_lat 8 500000
