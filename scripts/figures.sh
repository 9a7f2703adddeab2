# One figure from one run of a benchmark. To be sourced after common.sh.
# shellcheck shell=bash disable=SC2154

# Bandwidth is in MiB/s. Latency is the median of half a round trip, in microseconds.

# perftest_figure TOOL BYTES ITERATIONS
perftest_figure() {
    local column=4
    [[ $1 == *_bw ]] || column=5
    # Without -N, perftest spends time quadratic in the iterations on finding a peak.
    local options=(-F -s "$2" -n "$3")
    [[ $1 == *_lat ]] || options+=(-N)
    "$root/build/bin/uhca" run --private -- "$root/scripts/pair.sh" "$1" "${options[@]}" |
        figure_in "$2" "$column" "$1"
}

# figure_in FIRST-WORD COLUMN TOOL
figure_in() {
    awk -v first="$1" -v column="$2" '
        $1 == first && $column > 0 { print $column; found = 1 }
        END { exit !found }' || die "$3 gave no figure"
}

# unit_of TOOL
unit_of() {
    if [[ $1 == *_bw ]]; then echo MiB/s; else echo us; fi
}
