#!/bin/bash
# soak needs: haproxy curl
# Two threads with a watchdog: a large map, a stick table and compression, proxying to itself.
source "$(dirname "$0")/../workload.bash"

seq 20000 | sed 's|.*|/k/& value-&|' >keys.map
cat >haproxy.conf <<CONF
global
  nbthread 2
  maxconn 100
defaults
  mode http
  timeout connect 20s
  timeout client 20s
  timeout server 20s
listen front
  bind unix@$dir/sock
  stick-table type string size 100k store http_req_cnt
  http-request track-sc0 path
  compression algo gzip
  server back unix@$dir/back
frontend back
  bind unix@$dir/back
  http-request return status 200 content-type text/plain lf-string "%[path,map($dir/keys.map)]\n"
CONF
get() { curl -fsS --compressed --noproxy '*' --unix-socket sock "http://localhost/$1"; }

# shellcheck disable=SC2016 # The inner shell expands these.
$WRAP sh -c 'echo $$ >pid && exec haproxy -q -db -f haproxy.conf' & job=$!
await test -s pid
pid=$(<pid)
await get k/1
get 'k/[1-20000:4]' | sha256sum
stop_server USR1
