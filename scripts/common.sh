# What the scripts share: the packages they need, and the build. To be sourced by bash.
# shellcheck shell=bash

set -euo pipefail
export LC_ALL=C.UTF-8

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)

# Debian 12's packages, by purpose.
declare -A packages=(
    [build]='g++ cmake ninja-build libibverbs-dev libasio-dev libcli11-dev libfmt-dev
             libisal-dev libnl-route-3-dev libpcap-dev librdmacm-dev libssl-dev nlohmann-json3-dev
             pkgconf'
    [pool]='libdpdk-dev pkgconf'
    [demo]='perftest'
    [floors]='libibumad-dev libucx-dev pkgconf'
    [compare]='perftest ucx-utils libfabric-bin qperf strace util-linux python3 gnuplot-nox
               iproute2 openmpi-bin netpipe-openmpi rdmacm-utils'
    [bring-up]='opensm ibsim-utils libumad2sim0 python3'
    [test]='libbenchmark-dev
            libgtest-dev librapidcheck-dev libseccomp-dev ibverbs-providers ibverbs-utils perftest
            qperf python3-pyverbs strace util-linux iproute2 ucx-utils openmpi-bin libopenmpi-dev
            hpcc netpipe-tcp netpipe-openmpi libfabric-bin fio dapl2-utils rdmacm-utils
            libibumad-dev opensm libumad2sim0 tshark infiniband-diags srptools ibsim-utils
            iputils-ping iperf3 zlib1g-dev'
    [systems]='bubblewrap gdb valgrind'
    [packaging]='debhelper debootstrap git lintian lowdown'
    [lint]='git clang-format-19 clang-tidy-22 shellcheck python3-flake8 mypy'
)

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# install_missing PURPOSE...
install_missing() {
    local purpose package missing=() as_root=()
    for purpose; do
        for package in ${packages[$purpose]}; do
            if [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>&1) != installed* ]]; then
                missing+=("$package")
            fi
        done
    done
    if ((${#missing[@]} == 0)); then
        return
    fi
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian, so assuming that you have the like of: ${missing[*]}" >&2
        return
    fi
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "packages are missing, and so is sudo;" \
            "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    # One unreachable source fails the update, though the others may have all that we need.
    "${as_root[@]}" apt-get -qq update >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -y --no-install-recommends install "${missing[@]}" >&2 ||
        die "the installation failed; as root, run: apt-get install ${missing[*]}"
}

# configure FOLDER CMAKE-OPTION...
configure() {
    # Unlike -G, the variable lets a tree that exists keep its generator.
    CMAKE_GENERATOR=Ninja cmake --log-level=WARNING -S "$root" -B "$root/$1" "${@:2}"
}

# build FOLDER CMAKE-OPTION...
build() {
    configure "$@"
    cmake --build "$root/$1" --parallel "$(nproc)"
}
