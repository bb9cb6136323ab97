#include "scanner/world/ring_wait.h"

#include <linux/io_uring.h>

#include <algorithm>

#include "lib/os/careful_read.h"
#include "lib/os/elf_image.h"
#include "scanner/world/trap_state.h"

namespace gleaner::world {
namespace {

// More flags of io_uring_enter.
constexpr Address kAbsolute = 1 << 5;
constexpr Address kNoIoWait = 1 << 7;

// A timeout request ends a wait for several completions early. If it fires during the stop, our
// wait misses it, and so must not last for ever.
constexpr Nanos kPatienceForSeveral = kSecond;

using Arguments = std::array<Address, 6>;

// A wait that is cut short reports success if it submitted or found anything.
bool may_be_unfinished_wait(const Arguments& arguments, long result) {
  constexpr unsigned kMostEntries = 1 << 16;
  const auto [ring, offered, wanted, flags, extras, size] = arguments;
  const auto low = [](Address word) { return static_cast<unsigned>(word); };
  return (result == -EINTR || result == low(offered)) && low(offered) <= kMostEntries &&
         low(wanted) > 0 && low(wanted) <= kMostEntries && low(flags) < 2 * kNoIoWait &&
         (flags & (IORING_ENTER_GETEVENTS | RingWaitExtras::kRegisteredFlag)) ==
             IORING_ENTER_GETEVENTS;
}

// The kernel does not leave the call's number in the frame. But no other call takes a ring, two
// counts and these flags. io_uring_register comes close, with an address for the second count.
bool may_have_cut_ring_wait_short(cpu::Context context) {
  if (!context.has_just_made_call()) return false;
  const auto [ring, offered, wanted, flags, extras, size] = context.call_arguments();
  return may_be_unfinished_wait(context.call_arguments(), context.call_result()) &&
         os::ElfImage::own().segment_at(context.instruction()) == nullptr &&
         context.evident_call_number().value_or(SYS_io_uring_enter) == SYS_io_uring_enter &&
         (wanted <= UINT32_MAX || !os::read_if_readable<char>(wanted)) &&
         os::call(SYS_io_uring_enter, ring, 0, 0, flags & kEntersByIndex, 0, 0) == 0;
}

// Every signal is blocked while one exists, except inside its waits.
class RingWait {
 public:
  // `mask` is the thread's own.
  RingWait(const Arguments& arguments, os::SignalSet mask) : arguments_(arguments), mask_(mask) {
    const Address extras = arguments_[4];
    if ((flags_ & RingWaitExtras::kFlag) != 0) {
      extras_ = os::read_if_readable<RingWaitExtras>(extras).value_or(extras_);
    } else {
      extras_.mask = extras;
    }
    mask_ = os::read_if_readable<os::SignalSet>(extras_.mask).value_or(mask_);
    mask_ &= ~kStopSignalBit;
    // The kernel puts the mask in force as it begins to wait, so no signal slips in before.
    extras_.mask = address_of(&mask_);
    extras_.mask_size = sizeof mask_;
    const auto timeout = os::read_if_readable<timespec>(extras_.timeout);
    if (timeout && (flags_ & kAbsolute) == 0) {
      const Nanos began = ring_wait_began.get() != 0 ? ring_wait_began.get() : last_stop.get();
      deadline_ = began + os::to_nanos(*timeout);
    }
  }
  RingWait(const RingWait&) = delete;

  // Returns what the program should get in place of `first_result`.
  long finish(long first_result) {
    const bool improvises = extras_.timeout == 0 && wanted_ > 1;
    long result = 0;
    do {
      if (improvises) deadline_ = os::now() + kPatienceForSeveral;
      result = wait_through_stops();
    } while (improvises && result == -ETIME);
    const bool waited = result == 0 || result == -ETIME;
    return waited && first_result == -EINTR ? result : first_result;
  }

 private:
  long wait_once() {
    Address flags = (flags_ & (kEntersByIndex | kAbsolute | kNoIoWait)) | IORING_ENTER_GETEVENTS;
    const auto enter = [&](const auto& last) {
      return os::call(SYS_io_uring_enter, arguments_[0], 0, wanted_, flags, &last, sizeof last);
    };
    // Kernels before 5.11 know only this form.
    if (deadline_ == 0 && (flags_ & RingWaitExtras::kFlag) == 0) return enter(mask_);
    flags |= RingWaitExtras::kFlag;
    if (deadline_ != 0) {
      left_ = os::to_timespec(std::max<Nanos>(deadline_ - os::now(), 0));
      extras_.timeout = address_of(&left_);
      flags &= ~kAbsolute;
    }
    return enter(extras_);
  }

  long wait_through_stops() {
    for (InterruptionWatch watch;;) {
      const long result = wait_once();
      const bool cut_short = result == -EINTR ? watch.explains_interruption()
                                              : result == 0 && wanted_ > 1 && watch.only_stopped();
      if (!cut_short) return result;
    }
  }

  Arguments arguments_;
  unsigned wanted_ = static_cast<unsigned>(arguments_[2]);
  Address flags_ = arguments_[3];
  RingWaitExtras extras_;
  os::SignalSet mask_;
  timespec left_{};
  Nanos deadline_ = 0;
};

void wait_in_handler(int /*signal*/, siginfo_t* /*info*/, void* frame) {
  const cpu::Context context(frame);
  // A later stop may arm or disarm the thread, and sees only the frame that it makes itself.
  context.signal_mask() |= hidden_mask();
  RingWait wait(context.call_arguments(), context.signal_mask());
  context.set_call_result(wait.finish(context.call_result()));
  context.forget_call();
  os::change_mask(SIG_SETMASK, os::kAllSignals);
  if (is_armed()) adapt_for_traps(context);
}

}  // namespace

void finish_ring_wait(siginfo_t& info, cpu::Context context) {
  // For this frame, the next stop's and a handler of the program's. Go's are just as large, and
  // beside them are stacks that have no room at all.
  constexpr std::size_t kRoomyStack = 32 * kKiB;
  if (!may_have_cut_ring_wait_short(context)) return;
  if (context.switched_to_signal_stack() && context.signal_stack().ss_size < kRoomyStack) {
    context.move_to_interrupted_stack(wait_in_handler, kStopSignal, &info);
  }
  wait_in_handler(kStopSignal, &info, context.frame());
}

long finish_ring_wait(const Arguments& arguments, long result, InterruptionWatch& watch) {
  if (!may_be_unfinished_wait(arguments, result)) return result;
  const os::SignalsBlocked blocked;
  return watch.only_stopped() ? RingWait(arguments, blocked.before()).finish(result) : result;
}

}  // namespace gleaner::world
