#!/usr/bin/env bash
# with_release.sh PREFIX RELEASE COMMAND...
# Runs a command with the libraries and programs of another build of rdma-core.
set -euo pipefail

export PATH=$1/bin:$PATH LD_LIBRARY_PATH=$1/lib
loaded=$(ldd "$(command -v ibv_devinfo)" | awk '/libibverbs/ { print $3 }')
if [[ $(realpath "$loaded") != "$(realpath "$1")"/lib/libibverbs.so.1.*."$2".* ]]; then
    echo "rdma-core $2 is not in $1; scripts/test.sh --full installs it" >&2
    exit 1
fi
exec "${@:3}"
