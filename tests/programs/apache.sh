#!/bin/bash
# soak needs: apache2-bin curl python3
# The threaded event module: rewriting, includes and gzip, across a graceful restart.
source "$(dirname "$0")/../workload.bash"

chmod 755 .
seq 20000 >data.txt
echo '<!--#echo var="QUERY_STRING" --> <!--#include virtual="data.txt" -->' >page.shtml
port=$(free_port)
configure() {
  for module in mpm_event authz_core rewrite include filter deflate; do
    echo "LoadModule ${module}_module /usr/lib/apache2/modules/mod_$module.so"
  done >httpd.conf
  cat >>httpd.conf <<CONF
ServerName localhost
Listen 127.0.0.1:$port
User nobody
Group nogroup
PidFile pid
DefaultRuntimeDir $dir
ErrorLog error.log
DocumentRoot $dir
StartServers 2
ThreadsPerChild 8
MaxRequestWorkers 32
MinSpareThreads 8
Options +Includes
SetOutputFilter INCLUDES;DEFLATE
RewriteEngine on
RewriteRule ^/k/(\d+)\$ /page.shtml?generation=$1&key=\$1
CONF
}
get() { curl -fsS --compressed --noproxy '*' "http://127.0.0.1:$port/$1"; }
serving() { [[ $(get k/0) == generation=$1* ]]; }

configure 1
$WRAP apache2 -d "$dir" -f httpd.conf -DFOREGROUND & job=$!
await test -s pid
pid=$(<pid)
await serving 1
workers=$(cat /proc/"$pid"/task/*/children)
get 'k/[1-60]' | sha256sum
configure 2
kill -USR1 "$pid"
await serving 2
workers=$(cat /proc/"$pid"/task/*/children)
# An old child may still answer, so the generation is left out.
get 'k/[1-60]' | sed 's/^generation=.//' | sha256sum
stop_server TERM
! grep -E ':(alert|emerg|crit)\]|exit signal' error.log >&2
