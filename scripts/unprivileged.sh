#!/bin/sh
# Runs a command as an ordinary user: the caller, or nobody if the caller is root.
set -eu

if [ "$(id -u)" -ne 0 ]; then
    exec "$@"
fi
# Root's own folders are closed to that user.
unset TMPDIR XDG_RUNTIME_DIR
cd /
HOME=/nonexistent exec setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups -- "$@"
