#!/bin/bash
# needs: luajit
# JIT-compiled code whose only pointers to malloc blocks are in LuaJIT's own mmap arena.
source "$(dirname "$0")/../workload.bash"

$WRAP luajit - <<'LUA'
local ffi = require "ffi"
ffi.cdef [[
  typedef struct node { struct node *next; int value; } node;
  void *malloc(size_t); void free(void *);
]]
local function build(seed)
  local head
  for i = 1, 20 do
    local node = ffi.cast("node *", ffi.C.malloc(16 + (seed + i) % 8 * 16))
    node.next, node.value, head = head, seed + i, node
  end
  return head
end
local function consume(node)
  local sum = 0
  while node ~= nil do
    local rest = node.next
    sum = sum + node.value
    ffi.C.free(node)
    node = rest
  end
  return sum
end

local lists, sum = {}, 0
for i = 1, 800000 do
  local slot = i * 7919 % 30011
  sum = (sum * 31 + consume(lists[slot])) % 1000000007
  lists[slot] = build(i)
end
print(sum)
LUA
