# Completion for ggufkit, loaded by bash-completion. The command itself says what may come next.
# shellcheck shell=bash

_ggufkit() {
    # shellcheck disable=SC2034 # _init_completion sets prev
    local cur prev words cword reply line piece=$2
    _init_completion -n =: || return
    mapfile -t reply < <("${1/#\~/$HOME}" __complete "${words[@]:1:cword-1}" "$cur" 2>/dev/null)
    [[ ${reply[0]-} != files ]] || compopt -o default

    # Readline replaces only the piece of the word that follows its last "=", ":" or opening quote.
    for line in "${reply[@]:2}"; do
        line=${reply[1]}${line%%$'\t'*}
        COMPREPLY+=("${line:${#cur}-${#piece}}")
    done
}

complete -F _ggufkit ggufkit
