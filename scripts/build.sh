#!/usr/bin/env bash
# Installs missing packages and builds build/bin/uhca, which works in place.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

(($# == 0)) || die "there are no options; run it without '$1'"
install_missing build
build build -DUHCA_TESTS=OFF
