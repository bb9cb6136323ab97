#include "interpose/process_calls.h"

#include <linux/close_range.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "interpose/async_io.h"
#include "interpose/signal_stack.h"
#include "interpose/startup.h"
#include "lib/heap/blank_pages.h"
#include "lib/heap/fork.h"
#include "lib/heap/page_heap.h"
#include "lib/heap/page_set.h"
#include "lib/heap/settings.h"
#include "lib/os/careful_read.h"
#include "lib/os/log.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/collector.h"
#include "scanner/errands.h"
#include "scanner/parking/parker.h"
#include "scanner/roots/large_roots.h"
#include "scanner/roots/roots.h"

namespace gleaner::interpose {
namespace {

using heap::Setting;
using scanner::install_filter;
using Call = FunctionRef<long()>;

// The kernel rounds the size up to whole pages.
Range memory_in(long start, long size) {
  const auto from = static_cast<Address>(start);
  const std::size_t pages =
      align_up(std::min<std::size_t>(size, SIZE_MAX / 2), os::system_page_size());
  return {from, from + std::min(pages, ~from)};
}

// Without the rest of the last page, which is no secret. A size of zero may yet lock one page.
Range bytes_named(Range memory, long size) {
  if (memory.empty()) return Range::sized(memory.start, memory.start % kPageSize != 0 ? 1 : 0);
  return Range::sized(memory.start, std::min<std::size_t>(size, memory.size()));
}

// Before the call, so that the collector never protects or parks what the program puts there.
void give_up_memory(Range memory) {
  endanger_signal_stacks_in(memory);
  memory = memory.within(heap::heap_range());
  heap::note_setting(memory, Setting::kLasting);
  heap::custom_pages.add(memory);
  heap::file_backed_pages.remove(memory);
}

long set(Range memory, Setting setting, Call call) {
  heap::note_setting(memory, setting);
  scanner::leave_to_program(memory);
  return call();
}

long undo(Range memory, Setting setting, Call call) {
  const long result = call();
  if (result == 0) heap::note_undone(memory, setting);
  return result;
}

long protect(Range memory, long access, Setting setting, Call call) {
  if ((access & PROT_WRITE) == 0) endanger_signal_stacks_in(memory);
  const long result = set(memory, setting, [&] {
    roots::note_protection_change(memory);
    return call();
  });
  roots::note_protection_change(memory);  // A cycle may have begun meanwhile.
  if (result == 0 && static_cast<int>(access) == (PROT_READ | PROT_WRITE)) {
    heap::note_undone(memory, Setting::kProtection);
  }
  return result;
}

long lock_all_memory(bool locks, Call call) {
  const bool was_locked = parking::set_memory_locked(true);
  const long result = call();
  parking::set_memory_locked(result == 0 ? locks : was_locked);
  return result;
}

// A page that was ever parked refuses MADV_FREE, and otherwise goes back to its old contents.
long discard(Range memory, Call call) {
  for (const int saved_errno = errno;; errno = saved_errno) {
    const long result = call();
    bool replaced = false;
    heap::file_backed_pages.for_each_member(memory.within(heap::heap_range()), [&](Range pages) {
      // Anonymous memory would refuse too, if it is locked or the start is not a page's.
      const bool may =
          result == 0 || (memory.start % kPageSize == 0 && os::advise(pages, MADV_DONTNEED));
      replaced |= may && heap::make_plain(pages);
    });
    if (result == 0 || !replaced) return result;
  }
}

long advise(Range memory, long size, int advice, Call call) {
  constexpr int kDontNeedLocked = 24;
  constexpr int kInstallGuard = 102;
  if (advice == MADV_DONTNEED || advice == MADV_FREE || advice == kDontNeedLocked) {
    return discard(memory, call);
  }
  // It will fail, and so will its undoing. libsodium tries it on whatever it locks.
  if (memory.start % kPageSize != 0) return call();
  memory = bytes_named(memory, size);
  // clang-format off
  switch (advice) {
    case MADV_DONTDUMP:   return set(memory, Setting::kNoDump, call);
    case MADV_DODUMP:     return undo(memory, Setting::kNoDump, call);
    case MADV_DONTFORK:   return set(memory, Setting::kNoFork, call);
    case MADV_DOFORK:     return undo(memory, Setting::kNoFork, call);
    case MADV_WIPEONFORK: return set(memory, Setting::kWipeOnFork, call);
    case MADV_KEEPONFORK: return undo(memory, Setting::kWipeOnFork, call);
    case kInstallGuard:   return set(memory, Setting::kLasting, call);
    default:              return call();
  }
  // clang-format on
}

long change_identity(long number, const Arguments& arguments, Call call) {
  const long result = call();
  if (result >= 0) {
    scanner::repeat_on_collector(
        number, {arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]});
  }
  return result;
}

long between_cycles(Call call) {
  const scanner::CollectorAtRest resting;
  return call();
}

// It cannot cross the edge of a root that the barrier watches, where the mapping is split.
long remap(Range memory, Call call) {
  endanger_signal_stacks_in(memory);
  const int saved_errno = errno;
  const long result = call();
  if (result != -1 || errno != EFAULT) return result;
  errno = saved_errno;
  return between_cycles(call);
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

long change_process(long number, const Arguments& arguments, Call call) {
  ensure_started();
  const Range memory = memory_in(arguments[0], arguments[1]);
  // clang-format off
  switch (number) {
    case SYS_mprotect:
      return protect(memory, arguments[2], Setting::kProtection, call);
    case SYS_pkey_mprotect:  // The key outlasts any later protection.
      return protect(memory, arguments[2], Setting::kLasting, call);
    case SYS_mmap:
      if ((arguments[3] & MAP_FIXED) != 0) give_up_memory(memory);
      return follow_queues(number, arguments, call);
    case SYS_munmap:
      give_up_signal_stack_in(memory);
      give_up_memory(memory);
      return follow_queues(number, arguments, call);
    case SYS_mlock: case SYS_mlock2:
      return set(bytes_named(memory, arguments[1]), Setting::kLock, call);
    case SYS_munlock:
      return undo(bytes_named(memory, arguments[1]), Setting::kLock, call);
    case SYS_mremap:
      if ((arguments[3] & MREMAP_FIXED) != 0) give_up_memory(memory_in(arguments[4], arguments[2]));
      return remap(memory, call);
    case SYS_userfaultfd:
      roots::leave_roots_unwatched();
      return between_cycles(call);
    case SYS_madvise:
      return advise(memory, arguments[1], static_cast<int>(arguments[2]), call);
    case SYS_mlockall: case SYS_munlockall:
      return lock_all_memory(number == SYS_mlockall, call);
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
      return call();
  }
  // clang-format on
}

}  // namespace gleaner::interpose
