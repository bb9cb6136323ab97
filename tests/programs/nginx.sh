#!/bin/bash
# needs: nginx curl
# Master and two workers: a large map, regexes, gzip and proxying, across three reloads.
source "$(dirname "$0")/../workload.bash"

chmod 755 .
seq 20000 >data.txt
seq 20000 | sed 's|.*|/k/& value-&;|' >map.conf
configure() {
  cat >nginx.conf <<CONF
daemon off; worker_processes 2; pid pid; error_log error.log warn;
events {}
http {
  access_log off; keepalive_requests 50;
  client_body_temp_path t1; proxy_temp_path t2; fastcgi_temp_path t3; uwsgi_temp_path t4; scgi_temp_path t5;
  gzip on; gzip_types *; gzip_min_length 1; gzip_proxied any;
  map_hash_max_size 65536; map_hash_bucket_size 256;
  map \$uri \$value { include map.conf; }
  server {
    listen unix:$dir/sock; root $dir;
    location = /generation { return 200 "$1\n"; }
    location ~ ^/k/(\d+)\$ { return 200 "$1 \$1 \$value\n"; }
    location /proxy/ { proxy_pass http://unix:$dir/sock:/; }
  }
}
CONF
}
get() { curl -fsS --compressed --noproxy '*' --unix-socket sock "http://localhost/$1"; }
serving() {
  [ "$(get generation)" = "$1" ] && workers=$(cat /proc/"$pid"/task/*/children) && [ "$(wc -w <<<"$workers")" = 2 ]
}

configure 0
$WRAP nginx -p "$dir" -c nginx.conf -e error.log & job=$!
await test -s pid
pid=$(<pid)
for generation in 1 2 3; do
  await get generation
  configure $generation
  kill -HUP "$pid"
  await serving $generation
  get 'proxy/k/[1-20000:10]' | sha256sum
  get 'proxy/data.txt?[1-50]' | sha256sum
done
stop_server QUIT
! grep -E '\[(alert|emerg|crit)\]' error.log >&2
