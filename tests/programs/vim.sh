#!/bin/bash
# soak needs: vim
# An editor's buffer, regexes, undo tree and script dictionaries.
source "$(dirname "$0")/../workload.bash"

seq 30000 | sed 's/.*/line & of the text/' >text
cat >edit.vim <<'VIM'
%s/\v(\d+) of (\w+)/\=submatch(2) . ' ' . submatch(1) * 7919 % 10007/
let &undolevels = &undolevels
g/7 text/normal! dwA again
undo
redo
sort
let words = {}
for line in getline(1, '$')
  for word in split(line)
    let words[word] = get(words, word, []) + (len(word) == 4 && word =~ '\d' ? [line] : [])
  endfor
endfor
call append(0, json_encode(sort(items(words))))
wq
VIM
$WRAP vim -u NONE -i NONE -N -n -es -S edit.vim text
sha256sum text
