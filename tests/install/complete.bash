# Prints what bash would offer for the last of the words.
# usage: complete.bash script word...
# shellcheck disable=SC1090,SC1091
source /usr/share/bash-completion/bash_completion
source "$1"
COMP_WORDS=("${@:2}")
COMP_CWORD=$(($# - 2))
COMP_LINE=${COMP_WORDS[*]}
COMP_POINT=${#COMP_LINE}
compopt() { :; } # Refused outside readline.
_gleaner
printf '%s\n' "${COMPREPLY[@]}"
