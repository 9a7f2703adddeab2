#!/usr/bin/env bash
# build.sh [--pool]
# Installs missing packages and builds build/bin/uhca, which works in place. --pool adds the buffer
# pool library, and with it DPDK.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

case $* in
'') pool=OFF && install_missing build ;;
--pool) pool=ON && install_missing build pool ;;
*) die "unknown option '$*'; the only one is --pool" ;;
esac
build build -DUHCA_TESTS=OFF -DUHCA_FLOORS=OFF -DUHCA_POOL=$pool
