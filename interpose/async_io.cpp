#include "interpose/async_io.h"

#include <optional>

#include "interpose/aio_requests.h"
#include "interpose/ring_requests.h"
#include "lib/os/careful_read.h"
#include "lib/os/file.h"
#include "scanner/errands.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/ring_wait.h"

namespace gleaner::interpose {
namespace {

using roots::LockedQueue;
using roots::Queue;

// No pause falls between a call and our note of it. The barrier's traps must stay unblocked.
class [[nodiscard]] StopsDeferred {
 public:
  StopsDeferred() : before_(os::change_mask(SIG_BLOCK, world::kStopSignalBit)) {}
  StopsDeferred(const StopsDeferred&) = delete;
  ~StopsDeferred() { os::change_mask(SIG_UNBLOCK, world::kStopSignalBit & ~before_); }

 private:
  os::SignalSet before_;
};

std::uint64_t inode_of(long file) { return os::File(static_cast<int>(file)).status().st_ino; }

// Nothing has the name 0, which stands for a ring given by its index among the registered ones.
Address name_of(long file, bool is_index = false) {
  return is_index ? 0 : roots::name_of_ring(static_cast<int>(file));
}

// A bad one must not pass for the name of a ring.
Address context_in(const Arguments& arguments) { return arguments[0] % 2 == 0 ? arguments[0] : 0; }

long make_ring(Address parameters, Call call) {
  constexpr unsigned kInProgramMemory = 1 << 14;
  const StopsDeferred deferred;
  const os::Held held(roots::new_queue_mutex());
  const long file = call();
  if (file < 0) return file;
  const io_uring_params& layout = *pointer_to<io_uring_params>(parameters);
  if ((layout.flags & kInProgramMemory) != 0) {
    roots::lose_queues_for_good();
  } else if (is_understood(layout)) {
    roots::add_queue(held, name_of(file),
                     {.file = static_cast<int>(file), .inode = inode_of(file), .layout = layout});
  }
  return file;
}

long make_context(Address result_at, Call call) {
  const StopsDeferred deferred;
  const os::Held held(roots::new_queue_mutex());
  const long result = call();
  if (result != 0) return result;
  Queue::State state;
  const Range memory = memory_of_context(*pointer_to<Address>(result_at));
  state.parts[Queue::kCompletions] = memory;
  if (!memory.empty()) roots::add_queue(held, memory.start, state);
  return result;
}

long unmap(Address start, std::size_t size, Call call) {
  long result = 0;
  roots::unmap_queues(Range::sized(start, size), [&] { return (result = call()) != -1; });
  return result;
}

// A mapping that is not noted belongs to no queue, which casts doubt while it lasts.
long map(const Arguments& arguments, Call call) {
  const auto [start, size, access, flags, file, offset] = arguments;
  if ((flags & MAP_FIXED) != 0) return unmap(start, size, call);
  const bool is_part =
      offset == IORING_OFF_SQ_RING || offset == IORING_OFF_CQ_RING || offset == IORING_OFF_SQES;
  if (!is_part || (flags & MAP_SHARED) == 0 || (access & PROT_READ) == 0 ||
      !LockedQueue(name_of(file)))
    return call();
  const Queue::Part part = offset == IORING_OFF_SQES      ? Queue::kRequests
                           : offset == IORING_OFF_CQ_RING ? Queue::kCompletions
                                                          : Queue::kSubmissions;
  const StopsDeferred deferred;
  const long result = call();
  const LockedQueue ring(name_of(file));
  const Range memory = Range::sized(result, size).widened_to(kPageSize);
  // The ring may have been closed, and its number given to another file.
  if (result != -1 && ring && ring->state.inode == inode_of(file) &&
      ring->state.parts[part].empty() && memory.size() >= size_of_part(ring->state.layout, part)) {
    ring->state.parts[part] = memory;
  }
  return result;
}

constexpr unsigned kByIndex = 1U << 31;

long try_to_register(const Arguments& arguments, Call call) {
  const auto operation = static_cast<unsigned>(arguments[1]);
  if (!registration_matters(operation & ~kByIndex)) return call();
  const StopsDeferred deferred;
  const long result = call();
  if (result < 0) return result;
  const Address name = name_of(arguments[0], (operation & kByIndex) != 0);
  if (const LockedQueue ring(name); ring) {
    note_registration(*ring, operation, arguments[2], arguments[3], result);
  } else {
    roots::lose_queue(name);
  }
  return result;
}

// Linux 6.1 pins no page that is mapped from a file, as a parked one is.
long register_with_ring(const Arguments& arguments, Call call) {
  const int saved_errno = errno;
  const long result = try_to_register(arguments, call);
  if (result != -1 || errno != EOPNOTSUPP) return result;
  for_each_buffer(static_cast<unsigned>(arguments[1]) & ~kByIndex, arguments[2], arguments[3],
                  [](Range buffer) { scanner::leave_to_program(buffer); });
  errno = saved_errno;
  return try_to_register(arguments, call);
}

long submit_to_context(const Arguments& arguments, Call call) {
  long held = 0;
  if (const LockedQueue context(context_in(arguments)); context) {
    release_completed_blocks(*context);
    held = hold_control_blocks(*context, arguments[2], arguments[1]);
  }
  const long result = call();
  if (result >= held) return result;
  if (const LockedQueue context(context_in(arguments)); context) {
    release_control_blocks(
        *context, arguments[2],
        {static_cast<Address>(std::max(result, 0L)), static_cast<Address>(held)});
  }
  return result;
}

// Points the arguments of an io_uring_enter at copies in which the stop signal is not blocked.
class StoppableRingWait {
 public:
  explicit StoppableRingWait(Arguments& arguments) {
    using Extras = world::RingWaitExtras;
    const Address form = arguments[3] & (Extras::kFlag | Extras::kRegisteredFlag);
    if (form == 0) arguments[4] = static_cast<long>(stoppable(arguments[4]));
    if (form != Extras::kFlag || arguments[5] != sizeof extras_) return;
    if (const auto extras = os::read_if_readable<Extras>(arguments[4])) {
      extras_ = *extras;
      extras_.mask = stoppable(extras_.mask);
      arguments[4] = os::as_argument(&extras_);
    }
  }
  StoppableRingWait(const StoppableRingWait&) = delete;

 private:
  Address stoppable(Address mask) {
    const auto set = os::read_if_readable<os::SignalSet>(mask);
    mask_ = set.value_or(0) & ~world::kStopSignalBit;
    return set ? address_of(&mask_) : mask;
  }

  world::RingWaitExtras extras_;
  os::SignalSet mask_ = 0;
  world::RingWaitTimer timer_;
};

}  // namespace

long follow_queues(long number, const Arguments& arguments, Call call) {
  // clang-format off
  switch (number) {
    case SYS_io_uring_setup:    return make_ring(arguments[1], call);
    case SYS_io_uring_register: return register_with_ring(arguments, call);
    case SYS_mmap:              return map(arguments, call);
    case SYS_munmap:            return unmap(arguments[0], arguments[1], call);
    case SYS_io_setup:          return make_context(arguments[1], call);
    case SYS_io_submit:         return submit_to_context(arguments, call);
    case SYS_io_destroy:        return unmap(arguments[0], 1, call);
    default: break;
  }
  // clang-format on
  const long result = call();
  if (const LockedQueue context(context_in(arguments)); context) release_completed_blocks(*context);
  return result;
}

long enter_ring(Arguments& arguments, Call call) {
  const Address name = name_of(arguments[0], (arguments[3] & world::kEntersByIndex) != 0);
  if (const LockedQueue ring(name); ring) {
    update_ring(*ring, static_cast<unsigned>(arguments[1]) > 0);
  }
  std::optional<StoppableRingWait> wait;
  if ((arguments[3] & IORING_ENTER_GETEVENTS) != 0) wait.emplace(arguments);
  const long result = call();
  if (const LockedQueue ring(name); ring) update_ring(*ring, false);
  return result;
}

}  // namespace gleaner::interpose
