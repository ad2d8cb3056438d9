#compdef ggufkit
# The command itself says what may come next.

local program=${${(Q)words[1]}/#\~/$HOME}
local -a reply choices
reply=("${(@f)$($program __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
[[ -z $reply[2] ]] || compset -p $#reply[2]

if [[ $reply[1] == files ]]; then
    _files
else
    choices=(${${reply[3,-1]//:/\\:}/$'\t'/:})
    _describe argument choices -M 'm:{a-zA-Z}={A-Za-z}'
fi
