#!/bin/bash
# needs: lua5.4
# Binary trees, string building and coroutines; Lua allocates everything with realloc.
source "$(dirname "$0")/../workload.bash"

$WRAP lua5.4 - <<'LUA'
local function tree(depth)
  if depth == 0 then return {} end
  return { tree(depth - 1), tree(depth - 1) }
end
local function size(t) return t[1] and 1 + size(t[1]) + size(t[2]) or 1 end

local live, names, sum = tree(17), {}, 0
for i = 1, 500 do
  sum = sum + coroutine.wrap(function() coroutine.yield(size(tree(12))) end)()
  for j = 1, 1000 do names[(i * 1000 + j) * 7919 % 50021 + 1] = ("%d:%d"):format(i, j):rep(1 + j % 9) end
end
table.sort(names)
for word in table.concat(names, " "):gmatch("%d+") do sum = (sum * 31 + tonumber(word)) % 1000000007 end
print(size(live), #names, sum)
LUA
