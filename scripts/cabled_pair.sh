#!/usr/bin/env bash
# cabled_pair.sh UHCA TOOL ARGUMENT...
# As pair.sh, but server and client each have a fabric of their own, and a cable over loopback TCP
# joins the two.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

(($# > 1)) || die "name the command and a benchmark, as in: $0 build/bin/uhca ib_send_bw"
uhca=$1
shift
folder=$(mktemp -d)

# on END ARGUMENT...
on() {
    UHCA_FABRIC=$folder/$1 "$uhca" "${@:2}"
}
trap 'on server down || true; on client down || true; rm -rf "$folder"' EXIT

"$uhca" cable key "$folder/key"
on server up --node server
on client up --node client
address=$(on server cable listen 127.0.0.1:0 --key "$folder/key")
on client cable connect "$address" --key "$folder/key"

# The ports' LIDs are final once one of the two managers has given way.
is_one_subnet() {
    local both
    both=$(on server status && on client status)
    [[ $both == *standby* && $(grep -c 'link active' <<<"$both") == 2 ]]
}
for ((attempt = 0; attempt < 1000; ++attempt)); do
    is_one_subnet && break
    sleep 0.01
done
is_one_subnet || die "the cable did not come up"

PAIR_SERVER_FABRIC=$folder/server PAIR_UHCA=$uhca \
    on client run --node client -- "$root/scripts/pair.sh" "$@"
