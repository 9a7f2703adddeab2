#!/usr/bin/env bash
# compare.sh [ROUNDS]
# Measures perftest on uhca against UCX's shared-memory transport. A machine's speed drifts, so the
# two take turns, and each ratio is taken within one round.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"
# shellcheck source=scripts/figures.sh
source "$root/scripts/figures.sh"

contests=(
    # perftest   UCX     bytes iterations
    'ib_send_bw  tag_bw  65536 200000'
    'ib_send_lat tag_lat 8     1000000'
)

rounds=${1-7}
[[ $# -le 1 && $rounds =~ ^[1-9][0-9]*$ ]] || die "the only argument is a number of rounds"
install_missing build compare
"$root/scripts/build.sh" >&2

# median NUMBER...
median() {
    printf '%s\n' "$@" | sort -g |
        awk '{ at[NR] = $1 } END { print (at[int((NR + 1) / 2)] + at[int(NR / 2) + 1]) / 2 }'
}

row() {
    printf '%-8s %12s %12s %8.2f\n' "$@"
}

for contest in "${contests[@]}"; do
    read -r tool rival bytes iterations <<<"$contest"
    printf '\n%s B, in %s\n%-8s %12s %12s %8s\n' \
        "$bytes" "$(unit_of "$tool")" round "$tool" "$rival" ratio
    ours=() theirs=() ratios=()
    for ((round = 1; round <= rounds; round++)); do
        ours+=("$(perftest_figure "$tool" "$bytes" "$iterations")")
        theirs+=("$(ucx_figure "$rival" "$bytes" "$iterations")")
        ratios+=("$(awk -v a="${ours[-1]}" -v b="${theirs[-1]}" 'BEGIN { print a / b }')")
        row "$round" "${ours[-1]}" "${theirs[-1]}" "${ratios[-1]}"
    done
    row median "$(median "${ours[@]}")" "$(median "${theirs[@]}")" "$(median "${ratios[@]}")"
done
