#include "scanner/world/ring_wait.h"

#include <linux/io_uring.h>

#include <algorithm>

#include "lib/os/careful_read.h"
#include "lib/os/elf_image.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/trap_state.h"

namespace gleaner::world {
namespace {

// More flags of io_uring_enter.
constexpr Address kAbsolute = 1 << 5;
constexpr Address kNoIoWait = 1 << 7;

// A timeout request ends a wait for several completions early. If it fires during the stop, our
// wait misses it, and so must not last for ever.
constexpr Nanos kPatienceForSeveral = kSecond;

// The kernel does not leave the call's number in the frame. But no other call takes a ring, two
// counts and these flags. One that is cut short reports success if it submitted or found anything.
bool may_have_cut_ring_wait_short(cpu::Context context) {
  constexpr unsigned kMostEntries = 1 << 16;
  if (!context.has_just_made_call()) return false;
  const auto [ring, offered, wanted, flags, extras, size] = context.call_arguments();
  const auto low = [](Address word) { return static_cast<unsigned>(word); };
  const long result = context.call_result();
  return (result == -EINTR || result == low(offered)) && low(offered) <= kMostEntries &&
         low(wanted) > 0 && low(wanted) <= kMostEntries && low(flags) < 2 * kNoIoWait &&
         (flags & (IORING_ENTER_GETEVENTS | RingWaitExtras::kRegisteredFlag)) ==
             IORING_ENTER_GETEVENTS &&
         os::ElfImage::own().segment_at(context.instruction()) == nullptr &&
         context.evident_call_number().value_or(SYS_io_uring_enter) == SYS_io_uring_enter &&
         os::call(SYS_io_uring_enter, ring, 0, 0, flags & kEntersByIndex, 0, 0) == 0;
}

class RingWait {
 public:
  explicit RingWait(cpu::Context context) : context_(context), mask_(context.signal_mask()) {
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

  void finish() {
    const bool improvises = extras_.timeout == 0 && arguments_[2] > 1;
    long result = 0;
    do {
      if (improvises) deadline_ = os::now() + kPatienceForSeveral;
      result = wait_through_stops();
    } while (improvises && result == -ETIME);
    const bool waited = result == 0 || result == -ETIME;
    if (waited && context_.call_result() == -EINTR) context_.set_call_result(result);
  }

 private:
  long wait_through_stops() {
    for (InterruptionWatch watch;;) {
      Address flags = flags_ & (kEntersByIndex | kAbsolute | kNoIoWait);
      if (deadline_ != 0) {
        left_ = os::to_timespec(std::max<Nanos>(deadline_ - os::now(), 0));
        extras_.timeout = address_of(&left_);
        flags &= ~kAbsolute;
      }
      const long result = os::call(SYS_io_uring_enter, arguments_[0], 0, arguments_[2],
                                   flags | IORING_ENTER_GETEVENTS | RingWaitExtras::kFlag, &extras_,
                                   sizeof extras_);
      const bool cut_short = result == -EINTR
                                 ? watch.explains_interruption()
                                 : result == 0 && arguments_[2] > 1 && watch.only_stopped();
      if (!cut_short) return result;
    }
  }

  cpu::Context context_;
  std::array<Address, 6> arguments_ = context_.call_arguments();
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
  RingWait(context).finish();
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

}  // namespace gleaner::world
