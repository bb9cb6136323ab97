#!/bin/bash
# soak needs: util-linux
# Runs tests of the quick suite with fewer rights. They must have been built.
# usage: confined.sh root|user|container [pytest argument...]
#
#     root        As the caller.
#     user        As nobody, if the caller is root.
#     container   With the capabilities and the seccomp filter that Docker gives by default.
#
# WITHOUT_UFFD=1 says that the kernel lacks the uffd barrier.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=$(realpath "${BUILD_DIR:-build}")
rights=$1
shift

# Another user may be unable to reach the project, so the tests run from a copy.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
mkdir -p "$copy/build/tests"
cp -r pytest.ini tests "$copy"
find "$build" -maxdepth 1 -type f -executable -exec cp -t "$copy/build" {} +
for folder in tests/preload tests/unit; do
  mkdir "$copy/build/$folder"
  find "$build/$folder" -maxdepth 1 -type f -exec cp -t "$copy/build/$folder" {} +
done
chmod -R a+rX "$copy"
cd "$copy"
export BUILD_DIR=build

confine=(env) plugins=()
case $rights in
  root) ;;
  user)
    ((EUID != 0)) || confine=(setpriv --reuid nobody --regid nogroup --clear-groups
      env -u TMPDIR HOME=/nonexistent USER=nobody LOGNAME=nobody)
    ;;
  container)
    WITHOUT_UFFD=1
    plugins=(-p tests.suites.container_limits)
    capabilities=-all,+audit_write,+chown,+dac_override,+fowner,+fsetid,+kill,+mknod,+net_raw
    capabilities+=,+net_bind_service,+setfcap,+setgid,+setpcap,+setuid,+sys_chroot
    confine=("$build/tests/suites/container_filter")
    ((EUID != 0)) || confine+=(setpriv --bounding-set "$capabilities")
    ;;
  *) echo "confined.sh: root, user or container, not $rights" >&2 && exit 2 ;;
esac

# The one that `auto` should take comes first.
barriers=none
[ "$(uname -m)" != x86_64 ] || barriers=mprotect,$barriers
[ -n "${WITHOUT_UFFD:-}" ] || barriers=uffd,$barriers
# With larger pages no cycle runs.
if (($(getconf PAGESIZE) == 4096)); then
  chosen=$("${confine[@]}" env LD_PRELOAD="$copy/build/libgleaner.so" GLEANER_TRACE=1 \
    timeout 120 build/tests/preload/scenarios leaks_leave 2>&1 |
    grep -oP 'dirty pages, barrier \K\w+' | sort -u)
  echo "As $("${confine[@]}" id -un), GLEANER_BARRIER=auto takes $chosen."
  [ "$chosen" = "${barriers%%,*}" ]
fi

"${confine[@]}" /usr/bin/python3 -m pytest -p no:cacheprovider --barriers "$barriers" \
  "${plugins[@]}" "$@"
