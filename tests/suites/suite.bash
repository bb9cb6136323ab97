# Sourced first by every script that runs a test suite of another project's. Such a script is a
# workload as in ../workload.bash, and prints a line `outcome case` for each case, in a fixed order.
# soak needs: iproute2 util-linux

# The script starts again in a network that has only loopback, so no case can reach anything else.
if [ -z "${IN_OWN_NETWORK:-}" ]; then
  namespaces=(--net)
  ((EUID == 0)) || namespaces+=(--map-root-user)
  # A shell ignores SIGINT in its background jobs, and some cases need it.
  IN_OWN_NETWORK=1 exec env --default-signal unshare "${namespaces[@]}" "$0" "$@"
fi
source "$(dirname "${BASH_SOURCE[0]}")/../workload.bash"
ip link set lo up
