#include "interpose/process_calls.h"

#include <linux/close_range.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "interpose/memory_calls.h"
#include "interpose/signal_stack.h"
#include "interpose/startup.h"
#include "lib/heap/fork.h"
#include "lib/os/careful_read.h"
#include "lib/os/log.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/collector.h"
#include "scanner/errands.h"

namespace gleaner::interpose {
namespace {

using scanner::install_filter;

long change_identity(long number, const Arguments& arguments, Call call) {
  const long result = call();
  if (result >= 0) {
    scanner::repeat_on_collector(
        number, {arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]});
  }
  return result;
}

long without_collector(Call call) {
  const scanner::WithoutCollector absent;
  return call();
}

// The log's relay shares the main thread's descriptors. In a table that the program has left, it
// would hold them open for ever.
long leave_descriptors(Call call) {
  if (os::thread_id() == os::process_id()) return without_collector(call);
  const long result = call();
  if (result == 0) os::start_no_relay_from_this_thread();
  return result;
}

// Once its children are bound for another PID namespace, or on Linux 6.1 another time namespace, a
// thread can start no more threads. But only a process with one may have a new user namespace.
long leave_namespaces(long flags, Call call) {
  constexpr long kNewTime = 0x80;
  if ((flags & (CLONE_NEWPID | kNewTime)) != 0 && (flags & CLONE_NEWUSER) == 0) {
    scanner::open_collector_files();
    return call();
  }
  if ((flags & CLONE_FILES) == 0) return without_collector(call);
  if (static_cast<int>(flags) == CLONE_FILES) return leave_descriptors(call);
  return without_collector([&] { return leave_descriptors(call); });
}

long redirect(int descriptor, Call call) {
  const long result = call();
  if (result >= 0 && descriptor == STDERR_FILENO && !scanner::is_vfork_child()) {
    os::note_redirected_standard_error();
  }
  return result;
}

long control_process(const Arguments& arguments, Call call) {
  switch (arguments[0] & 0xffffffff) {
    case PR_SET_SECCOMP:
      if ((arguments[1] & 0xffffffff) == SECCOMP_MODE_STRICT) return install_filter(0, call);
      // Programs pass no filter to learn whether the kernel has seccomp.
      return arguments[2] != 0 ? install_filter(arguments[2], call) : call();
    case PR_SET_SYSCALL_USER_DISPATCH:
      barrier::forbid_call_traps();
      return between_cycles(call);
    case PR_SET_TSC:
      if (static_cast<int>(arguments[1]) == PR_TSC_SIGSEGV) os::give_up_fast_clock();
      return call();
    case PR_CAPBSET_DROP:
    case PR_SET_KEEPCAPS:
    case PR_SET_SECUREBITS:
    case PR_SET_NO_NEW_PRIVS:
    case PR_CAP_AMBIENT:
      return change_identity(SYS_prctl, arguments, call);
    default:
      return call();
  }
}

bool asks_for_tile_registers(const Arguments& arguments) {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  return static_cast<int>(arguments[0]) == kRequestPermission;
}

// A fork that runs no atfork handlers.
long fork_by_hand(Call call) {
  heap::lock_for_fork();
  const long result = call();
  result == 0 ? after_fork_in_child() : heap::unlock_after_fork();
  return result;
}

long clone_with(std::uint64_t flags, Call call) {
  return (flags & CLONE_VM) == 0 ? fork_by_hand(call) : call();
}

}  // namespace

long between_cycles(Call call) {
  const scanner::CollectorAtRest resting;
  return call();
}

long change_process(long number, const Arguments& arguments, Call call) {
  ensure_started();
  // clang-format off
  switch (number) {
    case SYS_setuid: case SYS_setgid: case SYS_setreuid: case SYS_setregid: case SYS_setresuid:
    case SYS_setresgid: case SYS_setgroups: case SYS_capset:
      return change_identity(number, arguments, call);
    case SYS_unshare:
      return leave_namespaces(arguments[0], call);
    case SYS_close_range:
      return (arguments[2] & CLOSE_RANGE_UNSHARE) != 0 ? leave_descriptors(call) : call();
    case SYS_dup2: case SYS_dup3:
      return redirect(static_cast<int>(arguments[1]), call);
    case SYS_setns:
      // That changes only where children go, and our threads could not start again.
      return static_cast<int>(arguments[1]) == CLONE_NEWPID ? call() : without_collector(call);
    case SYS_landlock_restrict_self:
      return without_collector(call);
    case SYS_chroot: case SYS_pivot_root:
      scanner::open_collector_files();
      return call();
    case SYS_prctl:
      return control_process(arguments, call);
    case SYS_arch_prctl:
      if (asks_for_tile_registers(arguments)) expect_tile_registers();
      return call();
    case SYS_seccomp:
      if (arguments[0] == SECCOMP_SET_MODE_STRICT && arguments[1] == 0) return install_filter(0, call);
      return arguments[0] == SECCOMP_SET_MODE_FILTER && arguments[2] != 0
                 ? install_filter(arguments[2], call) : call();

    case SYS_fork:
      return fork_by_hand(call);
    case SYS_clone:
      return clone_with(arguments[0], call);
    case SYS_clone3:
      return clone_with(os::read_if_readable<std::uint64_t>(arguments[0]).value_or(CLONE_VM), call);
    default:
      return change_memory(number, arguments, call);
  }
  // clang-format on
}

}  // namespace gleaner::interpose
