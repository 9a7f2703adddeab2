#!/bin/sh
# isolated.sh COMMAND...
# Runs a command as the same user in a new network namespace, which reaches nothing outside. Besides
# loopback it has the interface net0, with the addresses 10.77.0.1 and fd77::1.
set -eu

if [ "${1-}" != --inside ]; then
    exec unshare --map-current-user --keep-caps --net -- "$0" --inside "$@"
fi
shift
# A veth pair, since not every kernel has the dummy driver.
/bin/ip -batch - <<'END'
link set lo up
link add net0 type veth peer name net0-end
link set net0 addrgenmode none up
link set net0-end addrgenmode none up
address add 10.77.0.1/24 dev net0
address add fd77::1/64 dev net0 nodad
END
exec setpriv --inh-caps=-all --ambient-caps=-all -- "$@"
