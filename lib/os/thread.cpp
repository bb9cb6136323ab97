#include "lib/os/thread.h"

#include <linux/close_range.h>
#include <sys/prctl.h>

#include "lib/os/arithmetic.h"
#include "lib/os/file.h"
#include "lib/os/memory.h"
#include "lib/os/signals.h"

namespace gleaner::os {
namespace {

// The thread-local variables of the program, and of any earlier preload, lie between the thread
// pointer and ours. Only pages that are touched cost memory.
std::size_t room_for_variables() {
  constexpr std::size_t kRoomForOurs = 64 * kKiB;
  static constinit thread_local char one_of_ours = 0;
  const Address offset = address_of(&one_of_ours) - cpu::thread_pointer();
  return align_up(std::min(offset, -offset) + kRoomForOurs, cpu::kLargestPageSize);
}

}  // namespace

long BareThread::start(void (*run)()) {
  // A tracer and a reader, with their buffers, live on it.
  constexpr std::size_t kStackBytes = 256 * kKiB;
  const std::size_t bytes = kStackBytes + room_for_variables() + cpu::kLargestPageSize;
  if (memory_ == 0) memory_ = claim_addresses(bytes);
  const Range memory = Range::sized(memory_, bytes);
  const long mapped = map_new(memory);
  if (mapped != 0 && mapped != -EEXIST) return mapped;
  // Its thread-local variables start as zeros, even if a fork cut the last such thread off.
  if (mapped == -EEXIST && !map_over(memory)) return -ENOMEM;
  const Address thread_pointer = cpu::prepare_thread_area({memory_ + kStackBytes, memory.end});

  const SignalsBlocked inherited;
  const cpu::DefaultArithmetic inherited_too;
  const long result = cpu::gleaner_clone(
      kCloneFlags, memory_ + kStackBytes, &id_, thread_pointer,
      [](void* function) { reinterpret_cast<void (*)()>(function)(); },
      reinterpret_cast<void*>(run));
  if (result < 0) return result;
  last_id_ = static_cast<int>(result);
  return 0;
}

void BareThread::join() {
  // The kernel's wake-up at exit is of the shared kind, and comes before the thread is unlisted.
  for (std::uint32_t id = 0; (id = id_) != 0;) call(SYS_futex, &id_, FUTEX_WAIT, id, nullptr);
  // A debugger may keep a dead thread listed for as long as it likes.
  constexpr int kMostPolls = 1000;
  for (int poll = 0; last_id_ != 0 && poll < kMostPolls; ++poll) {
    if (call(SYS_tgkill, process_id(), last_id_, 0) != 0) break;
    sleep_for(20 * kMicrosecond);
  }
  last_id_ = 0;
}

bool leave_shared_descriptors() {
  if (call(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) == 0) return true;
  if (call(SYS_unshare, CLONE_FILES) != 0) return false;
  const OpenFile listing(File::open_own("fd"));
  return listing.for_each_number([&](int descriptor) {
    if (descriptor != listing.number()) File(descriptor).close();
  });
}

void name_this_thread(const char* name) { call(SYS_prctl, PR_SET_NAME, name); }

}  // namespace gleaner::os
