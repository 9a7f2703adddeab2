#!/usr/bin/env bash
# Installs missing packages, builds, and runs the tests. See docs/testing.md.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

usage='usage: scripts/test.sh [--full] [--sanitize address|thread] [--werror] [--only PROGRAM]
                       [-- CTEST-OPTION...]'
declare -A sanitizers=([none]='' [address]='address,undefined' [thread]='thread')
builds=()
cmake_options=(-DUHCA_TESTS=ON -DUHCA_POOL=ON -DUHCA_FLOORS=ON)
ctest_options=(--output-on-failure --no-tests=error --parallel "$(nproc)")
full=false
targets=(all)

while (($# > 0)); do
    case $1 in
    --full) full=true ;;
    --werror) cmake_options+=(-DUHCA_WERROR=ON) ;;
    --sanitize)
        [[ -n ${2-} && -v sanitizers[$2] ]] || die "--sanitize takes address, thread or none"
        builds+=("$2")
        shift
        ;;
    --only)
        [[ -n ${2-} ]] || die "--only takes a test program, such as verbs_test"
        targets=(uhca uhca_preload uhca_runtime uhca_provider "$2")
        shift
        ;;
    --help) echo "$usage" && exit ;;
    --) ctest_options+=("${@:2}") && break ;;
    *) die "unknown option '$1'; $usage" ;;
    esac
    shift
done

if $full; then
    ((${#builds[@]} > 0)) || builds=(address thread none)
    ctest_options+=(--build-config full)
fi

install_missing build pool floors compare test systems

# When root starts them the tests run as nobody, who must be able to reach them.
umask 022
scratch=$(mktemp -d /tmp/uhca-test-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
if ! "$root/scripts/unprivileged.sh" test -r "$root/CMakeLists.txt"; then
    echo "Other users cannot read $root, so building a copy in $scratch"
    mkdir "$scratch/source"
    tar -C "$root" --exclude=./.git --exclude=./build --exclude='./build-*' --mode=a+rX -c . |
        tar -C "$scratch/source" -x
    root=$scratch/source
fi

if $full; then
    command -v micromamba >/dev/null ||
        die "--full needs micromamba, to fetch conda-forge's builds of rdma-core; install it first"
    while read -r version; do
        [[ -d $root/build-releases/$version/lib ]] ||
            micromamba create -qy -p "$root/build-releases/$version" -c conda-forge "rdma-core=$version"
    done <"$root/tests/releases/releases.txt"
fi

# A daemon has no standard error and nobody sees its status, so sanitizers report into files.
reports=$scratch/reports
mkdir -m 1777 "$reports"
logging="log_path=$reports/report:log_exe_name=1"
# Beside AddressSanitizer, GCC's UBSan ignores log_path. So it aborts, and the other reports that.
export ASAN_OPTIONS=$logging:handle_abort=1:${ASAN_OPTIONS-}
export UBSAN_OPTIONS=$logging:abort_on_error=1:print_stacktrace=1:${UBSAN_OPTIONS-}
export TSAN_OPTIONS=$logging:${TSAN_OPTIONS-}

failed=()
for kind in "${builds[@]:-none}"; do
    folder=build-$kind
    folder=${folder%-none}
    configure "$folder" "${cmake_options[@]}" -DUHCA_SANITIZE="${sanitizers[$kind]}"
    cmake --build "$root/$folder" --parallel "$(nproc)" --target "${targets[@]}"
    if $full && [[ $kind == none ]]; then
        export UHCA_TEST_LONG=1
    fi
    ctest --test-dir "$root/$folder" "${ctest_options[@]}" || failed+=("$folder")
done
# AddressSanitizer also writes warnings about its own limits, such as on coroutines.
findings='ERROR: |FATAL: |CHECK failed|runtime error: |WARNING: ThreadSanitizer'
if grep -rlZE "$findings" "$reports" | xargs -0r tail -v -n +1; then
    failed+=("the sanitizers' reports above")
fi
((${#failed[@]} == 0)) || die "failures in: ${failed[*]}"
