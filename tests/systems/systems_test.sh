#!/usr/bin/env bash
# systems_test.sh CASE BUILD
# uhca among other people's tools: installers, debuggers, sanitizers, sandboxes and shells.
set -euo pipefail

root=$(realpath "$(dirname -- "$0")/../..")
build=$2
uhca=$build/bin/uhca
example=$build/examples/completion_ports
scratch=$(mktemp -d)
export UHCA_FABRIC=$scratch/fabric HOME=$scratch
trap '"$uhca" down; rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "$*" >&2
    exit 1
}

# says PATTERN COMMAND...: it succeeds, and its output matches.
says() {
    timeout 120 "${@:2}" >output 2>&1 || fail "${*:2} failed: $(<output)"
    grep -qE -- "$1" output || fail "no '$1' from ${*:2}: $(<output)"
}

# quietly COMMAND...: it succeeds, with nothing on standard error.
quietly() {
    timeout 120 "$@" >output 2>errors || fail "$* failed: $(<errors)"
    [[ ! -s errors ]] || fail "$* complained: $(<errors)"
}

case_installed() {
    # An ordinary user cannot write the manifest into root's build tree, which comes last.
    cmake --install "$build" --prefix first >log 2>&1 || grep -q install_manifest log || fail "$(<log)"
    mv first 'moved on'
    local prefix="$scratch/moved on"
    says 'iterations' "$prefix/bin/uhca" run -- "$prefix/lib/uhca/perftest/ib_send_bw" --local --verify
    says "^ok .*$prefix/lib/uhca" "$prefix/bin/uhca" doctor

    mkdir application
    cat >application/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.20)
project(application C)
find_package(uhca 0.1 REQUIRED)
add_executable(example ${CMAKE_PREFIX_PATH}/share/doc/uhca/examples/completion_ports.c)
target_link_libraries(example uhca::dv)
enable_testing()
add_test(NAME example COMMAND uhca::command run --private -- $<TARGET_FILE:example>)
END
    quietly cmake -G Ninja -S application -B application/build "-DCMAKE_PREFIX_PATH=$prefix"
    quietly cmake --build application/build
    says '100% tests passed' ctest --test-dir application/build --no-tests=error

    mv "$prefix" plain
    read -ra flags < <(PKG_CONFIG_PATH=$scratch/plain/lib/pkgconfig pkg-config --cflags --libs uhcadv uhca)
    quietly cc plain/share/doc/uhca/examples/completion_ports.c "${flags[@]}" -o example
    says 'port 2' plain/bin/uhca run -- ./example
}

case_debugger() {
    says 'exited normally' "$uhca" run -- gdb -q -batch -ex 'set breakpoint pending on' \
        -ex 'break ibv_modify_qp' -ex run -ex delete -ex continue "$example"
    grep -q 'Breakpoint 1.*, .* ibv_modify_qp' output || fail "it never stopped: $(<output)"
    ! grep -q 'received signal' output || fail "the debugger saw a signal: $(<output)"
}

case_valgrind() {
    quietly "$uhca" run -- valgrind -q --error-exitcode=9 "$example"
    quietly "$uhca" run -- "$root/scripts/pair.sh" valgrind -q --error-exitcode=9 \
        "$build/lib/uhca/uhca-bench" send_bw --verify -n 50 -s 9000
}

case_sanitizers() {
    for sanitizer in address thread; do
        quietly cc "-fsanitize=$sanitizer" -I "$root/include" "$root/examples/completion_ports.c" \
            -L "$build/lib/uhca" "-Wl,-rpath,$build/lib/uhca" -luhca-rdmav34 -libverbs -o example
        quietly "$uhca" run -- ./example
        grep -q 'port 2' output || fail "under $sanitizer: $(<output)"
    done
}

case_unreachable() {
    echo 'int main(void) { return 0; }' >empty.c
    for linking in -static -static-pie; do
        quietly cc "$linking" empty.c -o lonely
        says "^uhca: './lonely' is linked statically" "$uhca" run -- ./lonely
    done
    says "^uhca: 'mount' is setuid" "$uhca" run --private -- mount --version
    quietly "$uhca" run -- true
}

# sandbox ADDRESS: sets `box` to a launcher with namespaces and a /tmp of its own, and no capability.
sandbox() {
    # shellcheck disable=SC2016 # for the inner shell
    box=(env "PATH=$PATH:/usr/sbin" unshare --map-root-user --net
        sh -ec 'ip link set lo up; ip address add "$0/24" dev lo; exec "$@"' "$1"
        bwrap --unshare-all --share-net --uid 1000 --cap-drop ALL --ro-bind / / --dev /dev --proc /proc
        --tmpfs /tmp --ro-bind "$build" "$build" --bind "$UHCA_FABRIC" /tmp/shared
        --setenv UHCA_FABRIC /tmp/shared --chdir / --die-with-parent)
}

# The sandboxes share no network, so the two ends meet through rdma_cm.
case_sandboxes() {
    "$uhca" up
    sandbox 192.0.2.2
    says '^CapEff:\s*0+$' "${box[@]}" grep CapEff /proc/self/status
    timeout 100 "${box[@]}" "$uhca" run --node right -- rping -s -V -C 50 -S 20000 >server 2>&1 &
    until [[ $("$uhca" connections) == *listen* ]]; do
        kill -0 $! || fail "the server never listened: $(<server)"
        sleep 0.01
    done
    sandbox 192.0.2.1
    says 'ping data: rdma-ping-49:' "${box[@]}" "$uhca" run --node left -- \
        rping -c -V -v -C 50 -S 20000 -a 192.0.2.2
    wait $! || fail "the server failed: $(<server)"
}

# Containers come with little of both.
case_small_folders() {
    local small=(bwrap --bind / / --dev /dev --size 4096 --tmpfs /dev/shm)
    says iterations "${small[@]}" "$uhca" bench send_bw --local --verify
    mkdir full
    ! "${small[@]}" --size 65536 --tmpfs "$scratch/full" --setenv UHCA_FABRIC "$scratch/full/fabric" \
        "$uhca" run -- true 2>output || fail 'a full folder went unnoticed'
    grep -q 'No space left' output || fail "$(<output)"
}

case_doctor() {
    says '^ok +two processes exchange' "$uhca" doctor
    [[ ! -e $UHCA_FABRIC/socket ]] || "$uhca" down
    says '^slow +with one CPU' taskset -c "$(taskset -cp $$ | grep -oE '[0-9]+$')" "$uhca" doctor
    says '^slow +process_vm_writev is refused' "$build/bin/without_process_vm" "$uhca" doctor
    says "^slow +UHCA_WAYS is 'mem'" env UHCA_WAYS=mem "$uhca" doctor
    ! UHCA_FABRIC=/proc/none "$uhca" doctor >output 2>&1 || fail 'a broken folder went unnoticed'
    grep -q '^BROKEN .*/proc/none' output || fail "$(<output)"
}

# completes EXPECTED WORD...
completes() {
    COMP_WORDS=("$uhca" "${@:2}")
    COMP_CWORD=$(($# - 1))
    _uhca "$uhca" || true
    [[ ${COMPREPLY[*]} == "$1" ]] || fail "'${*:2}' completes to '${COMPREPLY[*]}', not '$1'"
}

case_completion() {
    # shellcheck source=packaging/completion.bash
    source "$root/packaging/completion.bash"
    completes status sta
    completes --private run --pri
    completes 'arbel tavor' run --model ''
    completes 'send_bw send_lat' bench sen
    completes --verify bench send_bw --veri
}

"case_$1"
