# Completion of the gleaner command. The words come from its --help, and so are never out of date.
# shellcheck shell=bash disable=SC2154 # _init_completion sets cur, prev, words and cword.

_gleaner_offer() { mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$@" -- "$cur"); }

_gleaner() {
  local cur prev words cword
  _init_completion -s || return
  local gleaner=${words[0]/#\~/$HOME} index
  if ((cword == 1)); then
    _gleaner_offer -W "--help --version $("$gleaner" --help | sed -nE 's/^  ([a-z]+) .*/\1/p')"
    return
  fi
  for ((index = 2; index < COMP_CWORD; index++)); do
    if [[ ${words[1]} == run && ${COMP_WORDS[index]} == -- ]]; then
      _command_offset $((index + 1))
      return
    fi
  done

  local help entry='' choices
  help=$("$gleaner" "${words[1]}" --help 2>/dev/null)
  if [[ $prev =~ ^-[a-z-]+$ ]]; then
    entry=$(grep -A1 -E -- "^  (-.,)?${prev}[ ,]" <<<"$help")
  fi
  # The choices are written as a|b, or as "Takes a, b or c."
  choices=$(sed -nE -e '1s/^  [^ ]+ ([a-z]+(\|[a-z]+)+).*/\1/p' \
    -e '2s/^ +Takes (([a-z]+, )*[a-z]+) or ([a-z]+)\..*/\1 \3/p' <<<"$entry")
  if [[ $choices ]]; then
    _gleaner_offer -W "${choices//[,|]/ }"
  elif [[ $cur == -* ]]; then
    _gleaner_offer -W "$(sed -nE 's/^  (-.,)?(--[a-z-]+).*/\2/p' <<<"$help")"
  elif [[ ${entry%%$'\n'*} =~ ^\ \ [^\ ]+\ [A-Z] ]]; then
    [[ ! $entry =~ FILE|DIR|path ]] || _filedir
  elif [[ ${words[1]} == run ]]; then
    _gleaner_offer -c
  else
    [[ ! $help =~ $'\n  '[a-z]+\ [A-Z|]*FILE ]] || _filedir
    [[ ! $help =~ $'\n  '[a-z]+\ [A-Z|]*PID ]] || _gleaner_offer -W "$(command ps -A -o pid=)"
  fi
}
complete -F _gleaner gleaner
