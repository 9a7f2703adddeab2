#!/usr/bin/env bash
# Runs as root inside the fresh tree of scripts/check-packages.sh, with the packages beside it.
set -euxo pipefail
export DEBIAN_FRONTEND=noninteractive PATH=/usr/sbin:/usr/bin HOME=/tmp

install() { apt-get -qq -y --no-install-recommends install "$@" >/dev/null; }
as_user() { setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"; }

cd /tmp
install ibverbs-utils perftest
before=$(ibv_devices 2>&1 || true)
install /packages/uhca_*.deb /packages/uhca-provider_*.deb
[[ $(ibv_devices 2>&1 || true) == "$before" ]]
[[ $(dpkg-query -W) != *librte* ]]

as_user uhca doctor
as_user uhca run -- ibv_devinfo | grep PORT_ACTIVE
as_user uhca run -- /packages/pair.sh ib_send_bw -F
as_user uhca run -- /packages/pair.sh ib_write_lat -F
test -s /usr/share/man/man1/uhca.1.gz -a -s /usr/share/bash-completion/completions/uhca

install /packages/uhca-dev_*.deb gcc libc6-dev pkgconf
read -ra flags < <(pkg-config --cflags --libs uhcadv)
as_user cc /usr/share/doc/uhca/examples/completion_ports.c "${flags[@]}" -o example
as_user uhca run -- ./example

install /packages/uhca-pool_*.deb
as_user uhca bench send_bw --local --mempool --verify

# From the source, as the recipes for Docker and GitHub Actions do it.
apt-get -qq -y purge uhca-provider >/dev/null
/source/scripts/build.sh
cmake --install /source/build --prefix /usr/local
as_user /usr/local/bin/uhca doctor
