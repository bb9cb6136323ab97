#include "interpose/signal_stack.h"

#include <algorithm>
#include <atomic>
#include <span>

#include "interpose/export.h"
#include "lib/heap/allocator.h"
#include "lib/os/careful_read.h"
#include "scanner/errands.h"
#include "scanner/roots/stacks.h"
#include "scanner/world/signal_actions.h"
#include "scanner/world/trap_state.h"

extern "C" void* __libc_stack_end;

namespace gleaner::interpose {
namespace {

// One thread's stack, for the other threads to see. A start of zero marks a free entry.
struct Listed {
  std::atomic<Address> start;
  std::atomic<Address> end;
};
constinit os::Table<Listed> listing{std::size_t{1} << 16};
constinit std::atomic<std::size_t> listing_size{0};

// The kernel accepts MINSIGSTKSZ, which is less than one frame with wide vector registers. With
// AMX it insists on room for the frame, but on none for a handler.
constexpr std::size_t kRoomForStop = 8 * kKiB;
constexpr std::size_t kTileBytes = 8 * kKiB;
// Each is set before the other is read.
constinit std::atomic<bool> has_modest_stack{false};
constinit std::atomic<bool> may_use_tiles{false};

constinit thread_local Range registered{};
constinit thread_local Listed* listed = nullptr;

void keep_off_signal_stacks() {
  static constinit std::atomic<bool> done{false};
  if (done) return;
  const scanner::CollectorAtRest resting;
  world::distrust_signal_stacks();
  scanner::await_end_of_stops();
  done = true;
}

// A thread's frames end at its thread pointer, and the main thread's where the process began.
bool is_among_frames(Range stack) {
  const Address here = cpu::stack_pointer();
  const Address main_top = address_of(__libc_stack_end);
  const Address top = here < cpu::thread_pointer() ? cpu::thread_pointer() : main_top;
  constexpr std::size_t kUsualLimit = 8 * kMiB;
  return stack.overlaps({here, top}) || stack.overlaps({main_top - kUsualLimit, main_top});
}

Listed* add_to_listing(Range stack) {
  for (std::size_t index = 0; listing.ensure(index + 1); ++index) {
    Address free = 0;
    if (!listing[index].start.compare_exchange_strong(free, stack.start)) continue;
    listing[index].end = stack.end;
    raise_to(listing_size, index + 1);
    return &listing[index];
  }
  return nullptr;
}

void note_signal_stack(Range stack) {
  if (!registered.empty()) heap::set_pinned(registered.start, false);
  if (listed != nullptr) listed->end = 0, listed->start = 0;
  listed = nullptr;
  registered = stack;
  if (stack.empty()) return;
  heap::set_pinned(stack.start, true);
  listed = add_to_listing(stack);
  if (listed == nullptr) keep_off_signal_stacks();
}

}  // namespace

long change_signal_stack(const stack_t* next, stack_t* before, FunctionRef<long()> call) {
  constexpr unsigned kDisarmsItself = 1U << 31;  // SS_AUTODISARM
  // `before` may be the same variable.
  const stack_t wanted = os::read_if_readable<stack_t>(address_of(next)).value_or(stack_t{});
  const bool disables = (wanted.ss_flags & SS_DISABLE) != 0;
  const Range stack = disables ? Range{} : Range::sized(address_of(wanted.ss_sp), wanted.ss_size);
  // Nothing tells us when the function whose local array it is returns.
  if (is_among_frames(stack)) keep_off_signal_stacks();
  if (!stack.empty() && stack.size() < kRoomForStop + kTileBytes) {
    has_modest_stack = true;
    if (stack.size() < kRoomForStop || may_use_tiles) keep_off_signal_stacks();
  }
  // While a handler runs on such a stack, the kernel does not say that it is one.
  if ((wanted.ss_flags & kDisarmsItself) != 0) roots::note_custom_stack(stack);
  const long result = call();
  if (result != 0) return result;
  world::hide_lent_stack(before);
  if (next != nullptr) note_signal_stack(stack);
  return 0;
}

void expect_tile_registers() {
  may_use_tiles = true;
  if (has_modest_stack) keep_off_signal_stacks();
}

void give_up_signal_stack_in(Range memory) {
  if (!registered.overlaps(memory)) return;
  const int saved_errno = errno;
  const stack_t none{.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
  if (GLEANER_NEXT(sigaltstack)(&none, nullptr) == 0) note_signal_stack({});
  errno = saved_errno;
}

void endanger_signal_stacks_in(Range memory) {
  // Frames go at the top. The bottom may well be a guard page.
  const auto is_hit = [&](const Listed& stack) { return memory.contains(stack.end - 1); };
  const std::size_t size = listing_size;
  if (std::ranges::any_of(std::span(listing.data(), size), is_hit)) keep_off_signal_stacks();
}

}  // namespace gleaner::interpose
