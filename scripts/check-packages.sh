#!/usr/bin/env bash
# check-packages.sh [FOLDER]
# Builds the Debian packages from a clone of the last commit, and tries them on a fresh Debian tree.
# The packages are left in FOLDER. Needs root.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

((EUID == 0)) || die "debootstrap and chroot need root"
install_missing build pool packaging

scratch=$(mktemp -d /var/tmp/uhca-packages-XXXXXX)
trap 'rm -rf --one-file-system "$scratch"' EXIT
git -c safe.directory='*' clone -q "file://$root" "$scratch/uhca"
(cd "$scratch/uhca" && dpkg-buildpackage -us -uc)
lintian --allow-root --fail-on error "$scratch"/*.changes

tree=$scratch/tree
debootstrap --variant=minbase bookworm "$tree"
mkdir "$tree/packages"
git -c safe.directory='*' clone -q "file://$root" "$tree/source"
cp "$scratch"/uhca{,-provider,-dev,-pool}_*.deb "$tree/packages"
[[ -z ${1-} ]] || cp "$tree"/packages/* "$1"
cp "$root/packaging/try-packages.sh" "$root/scripts"/{pair,common}.sh "$tree/packages"

# Its mounts end with its namespace.
# shellcheck disable=SC2016 # for the inner shell
unshare --mount --pid --fork sh -ec \
    'mount -t proc proc "$1/proc"; mount --rbind /dev "$1/dev"; mount --rbind /sys "$1/sys"
     chroot "$1" /packages/try-packages.sh' - "$tree"
echo "The packages work."
