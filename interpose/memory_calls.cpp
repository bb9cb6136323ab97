#include "interpose/memory_calls.h"

#include "interpose/async_io.h"
#include "interpose/signal_stack.h"
#include "lib/heap/blank_pages.h"
#include "lib/heap/page_set.h"
#include "lib/heap/settings.h"
#include "scanner/errands.h"
#include "scanner/parking/parker.h"
#include "scanner/roots/large_roots.h"
#include "scanner/roots/roots.h"

namespace gleaner::interpose {
namespace {

using heap::Setting;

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

// It cannot cross the edge of a root that the barrier watches, where the mapping is split.
long remap(Range memory, Call call) {
  endanger_signal_stacks_in(memory);
  const int saved_errno = errno;
  const long result = call();
  if (result != -1 || errno != EFAULT) return result;
  errno = saved_errno;
  return between_cycles(call);
}

}  // namespace

long change_memory(long number, const Arguments& arguments, Call call) {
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
    default:
      return call();
  }
  // clang-format on
}

}  // namespace gleaner::interpose
