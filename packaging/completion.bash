# Completion for uhca. It reads --help, and so knows every subcommand and option.
# shellcheck shell=bash

_uhca() {
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local index help choices entered=()
    # shellcheck disable=SC2016 # these are for awk
    local subcommands='/^Tools:/ { $1 = ""; print } listed && /^  [a-z]/ { print $1 }
                       /^[A-Z]/ { listed = /^Subcommands:/ }'

    help=$("$1" --help)
    for ((index = 1; index < COMP_CWORD; index++)); do
        if [[ ${COMP_WORDS[index]} == -- ]]; then
            _command_offset $((index + 1))
            return
        elif awk "$subcommands" <<<"$help" | tr ' ' '\n' | grep -qxF -- "${COMP_WORDS[index]}"; then
            entered+=("${COMP_WORDS[index]}")
            help=$("$1" "${entered[@]}" --help)
        fi
    done

    if [[ $word == -* ]]; then
        choices=$(grep -oE '^  -[^ ]+' <<<"$help" | tr , ' ')
    elif [[ $previous == -* ]]; then
        choices=$(awk -v option=",$previous," \
            'index("," $1 ",", option) && $2 ~ /\|/ { gsub(/\|/, " ", $2); print $2 }' <<<"$help")
    else
        choices=$(awk "$subcommands" <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _uhca uhca
