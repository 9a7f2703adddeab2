#!/usr/bin/env bash
# Installs missing packages, builds, and measures uhca against its peers and this machine's floors.
# See --help and docs/performance.md.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

compare=(/usr/bin/python3 -B "$root/scripts/compare/main.py" "$@")

install_missing build pool floors compare
# A wrong option should not wait for the build, nor should --help or --list.
answer=$("${compare[@]}" --check)
if [[ -n $answer ]]; then
    echo "$answer"
    exit
fi
build build -DUHCA_TESTS=OFF -DUHCA_POOL=ON -DUHCA_FLOORS=ON >&2
exec "${compare[@]}"
