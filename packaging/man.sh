#!/usr/bin/env bash
# man.sh PAGE.md NAME.SECTION SUMMARY
# Turns a page of the manual into a man page. Links become their text.
set -euo pipefail

file=${2##*/}
{
    printf '# NAME\n\n%s - %s\n\n# DESCRIPTION\n' "${file%.*}" "$3"
    # shellcheck disable=SC2016 # these are the fences of code blocks
    sed -E '1d; /^```/,/^```/!s/^##/#/; s/\[([^]]*)\]\([^)]*\)/\1/g' "$1"
} | lowdown -s -Tman --out-no-smarty -M "title=${file%.*}" -M "section=${file##*.}" -M source=uhca \
    -M "date=$(date -u -d "@${SOURCE_DATE_EPOCH:-$EPOCHSECONDS}" +%F)" -o "$2"
