# Sourced first by every script in programs/ and leaks/.
#
# Such a script names its Debian packages after `# needs:`, and runs the program under test, and
# nothing else, through the command prefix in WRAP:
#
#     WRAP="env LD_PRELOAD=$PWD/build/libgleaner.so" tests/programs/redis.sh
#
# One that says `# soak needs:` instead is left to scripts/soak.
# Its output is compared with that of a plain run, because checksums differ between machines.
set -euo pipefail
export LC_ALL=C PATH=/usr/sbin:/usr/bin:$PATH
WRAP=${WRAP:-}

# A script that starts a server keeps these up to date, so that a failure leaves nothing running.
job=''     # The background job.
pid=''     # The server itself, which WRAP may have made a child of the job.
workers='' # Its children.

dir=$(mktemp -d)
clean_up() {
  if [ -n "$job" ]; then
    # shellcheck disable=SC2086 # Lists of process ids, some empty.
    kill -KILL $pid $workers $job 2>/dev/null || :
    tail "$dir"/*log >&2 2>/dev/null || :
  fi
  rm -rf "$dir"
}
trap clean_up EXIT
cd "$dir"

# Repeats a command until it succeeds, for as long as the server lives and at most 20 seconds.
await() {
  for _ in {1..400}; do
    "$@" &>/dev/null && return
    kill -0 "$job"
    sleep 0.05
  done
  return 1
}

# Takes the name of the signal that asks the server to end.
stop_server() {
  kill "-$1" "$pid"
  wait "$job"
  job=''
}

# Prints an unused loopback port, for a server that cannot listen on a unix socket.
free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}
