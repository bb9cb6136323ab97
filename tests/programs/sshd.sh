#!/bin/bash
# soak needs: openssh-server openssh-client python3
# Logins through re-execution, privilege separation and a seccomp sandbox, with throw-away keys.
source "$(dirname "$0")/../workload.bash"

# Run by root, sshd wants the empty directory that its service would have made.
((EUID != 0)) || mkdir -p /run/sshd
ssh-keygen -q -t ed25519 -N '' -f host
ssh-keygen -q -t ed25519 -N '' -f user
echo "server $(<host.pub)" >known
port=$(free_port)
cat >sshd.conf <<CONF
ListenAddress 127.0.0.1:$port
PidFile $dir/pid
HostKey $dir/host
AuthorizedKeysFile $dir/user.pub
AuthenticationMethods publickey
StrictModes no
UsePAM no
PermitUserRC no
SetEnv HOME=$dir
CONF
log_in() {
  ssh -F none -p "$port" -i user -o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes \
    -o HostKeyAlias=server -o UserKnownHostsFile=known -o RekeyLimit=4M \
    -o KexAlgorithms=curve25519-sha256 127.0.0.1 "$@"
}

$WRAP /usr/sbin/sshd -D -f "$dir/sshd.conf" -E "$dir/sshd.log" & job=$!
await test -s pid
pid=$(<pid)
for count in 1000 100000 2000000; do
  seq $count | log_in tac | sha256sum
done
stop_server TERM
! grep -E 'fatal|killed by signal' sshd.log >&2
