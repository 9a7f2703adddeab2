#!/usr/bin/env bash
# Installs missing packages, builds, and times OpenSM on a fat tree under uhca and under ibsim.
# See --help and docs/performance.md.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

bring_up=(/usr/bin/python3 -B "$root/scripts/compare/bring_up.py" "$@")

install_missing build floors bring-up
# A wrong option should not wait for the build, nor should --help.
answer=$("${bring_up[@]}" --check)
if [[ -n $answer ]]; then
    echo "$answer"
    exit
fi
build build -DUHCA_TESTS=OFF -DUHCA_FLOORS=ON -DUHCA_POOL=OFF >&2
exec "${bring_up[@]}"
