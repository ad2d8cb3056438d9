# Completion for ggufkit. The command itself says what may come next.

function __ggufkit_reply
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor | string unescape)
    set -l program (string replace --regex '^~' $HOME -- $words[1])
    set --erase words[1]
    command --query $program; and command $program __complete $words "$typed" 2>/dev/null
end

function __ggufkit_wants_files
    set -l reply (__ggufkit_reply)
    test "$reply[1]" = files
end

function __ggufkit_words
    set -l reply (__ggufkit_reply)
    string join \n -- "$reply[2]"$reply[3..]
end

complete --command ggufkit --no-files --arguments '(__ggufkit_words)'
complete --command ggufkit --condition __ggufkit_wants_files --force-files
