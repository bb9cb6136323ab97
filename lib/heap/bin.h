// What one thread allocates one class from, without a lock: a stack of its recent frees and a
// window of 64 slots onto a span that it owns. Only that thread touches it.
#pragma once

#include <bit>

#include "lib/heap/span.h"
#include "lib/os/sanitizer.h"

namespace gleaner::heap {

// Invariant [state-before-use]: whoever can see a pointer to a block can see that it is allocated.
// A whitening that missed the block would leave it to the next, when that pointer has been scanned.
[[gnu::always_inline]] inline void set_new(SlotState& state) {
  state.set(State::kNew);
  cpu::order_stores();
}

// All zeros is a bin with nothing to give and no room to take.
class alignas(64) Bin {
 public:
  [[nodiscard]] bool has_recent() const { return top_ != bottom_; }
  [[nodiscard]] bool has_window() const { return window_ != 0; }
  [[nodiscard]] bool has_room() const { return top_ != limit_; }

  // Both keep [pointer-before-state]. `bytes` is what the program asked for.
  [[gnu::always_inline]] void* take_recent(std::size_t bytes) {
    const Recent recent = *--top_;
    const Address block = keep_visible(recent.block);
    set_new(*recent.state);
    if (--takes_until_chore_ == 0) [[unlikely]]
      return after_chores(bytes, *this, block);
    return pointer_to(block);
  }
  [[gnu::always_inline]] void* take_from_window() {
    const auto slot = static_cast<std::uint32_t>(std::countr_zero(window_));
    window_ &= window_ - 1;
    const Address block = keep_visible(window_start_ + std::uint32_t{slot * size_});
    set_new(window_states_[slot]);
    return pointer_to(block);
  }

  [[gnu::always_inline]] void remember(Address block, SlotState& state) {
    *top_++ = {block, &state};
    state.set(State::kCached);
    keep_visible(block);  // For [pointer-until-state].
  }

  // For a bin whose window is used up. Returns null if memory is exhausted.
  //
  // A window ends early, before a slot that is to be sampled, so that taking from it counts
  // nothing. The rest of it waits in `withheld`.
  void* take_from_next_window(BinId id, std::size_t bytes, std::uint64_t& withheld);

  // Gives back its recent frees and its span.
  void flush();
  // The same, and it takes no more frees until it is refilled.
  void close();

 private:
  struct Recent {
    Address block;
    SlotState* state;
  };

  // Opens the next window that has a free slot. False if memory is exhausted.
  bool refill(BinId id);
  // In this order, malloc need not move its argument to another register.
  static void* after_chores(std::size_t bytes, Bin& bin, Address block);
  void plan_chores(bool scrub_next);
  bool spend_on_scrubbing(std::size_t bytes);
  bool open_window(const Span& span, std::size_t first_group);
  [[nodiscard]] Span& span() const;
  void let_go_of_span();
  void make_stack(SizeClass size_class);

  Recent* top_;
  Recent* bottom_;
  Recent* limit_;
  std::uint64_t window_;
  Address window_start_;  // Zero unless the bin owns a span.
  SlotState* window_states_;
  std::uint32_t size_;
  std::uint32_t takes_until_chore_;  // Of recent frees, until one may be scrubbed or sampled.
  std::uint16_t scrub_credit_;
  bool scrub_is_due_;
  bool sample_is_due_;
  bool withholds_;
  bool scrubs_;
  bool always_scrubs_;
  bool span_is_zeros_;
};
static_assert(sizeof(Bin) == 64);

// For a span whose countdown has run out.
void span_needs_attention(Span& span);

// Frees a slot of a span that may be anyone's.
//
// Invariant [pointer-until-state]: the block's address stays in a register until its state has
// changed. Otherwise a stop here could let the sweep free the slot, and this store free it again
// after it has found a new owner.
[[gnu::always_inline]] inline void free_to_span(Address block, Span& span, SlotState& state) {
  // Pairs with the fences in open_window() and census(): our use of the block comes before the
  // next.
  std::atomic_thread_fence(std::memory_order_release);
  sanitizer::release(&span);
  state.set(State::kFree);
  keep_visible(block);
  // Stored late, a count from kNotCounting would overwrite a real one and strand the span.
  const std::int32_t countdown = span.countdown.get();
  if (countdown == Span::kNotCounting) return;
  span.countdown.set(countdown - 1);
  if (countdown <= 1) [[unlikely]]
    span_needs_attention(span);
}

}  // namespace gleaner::heap
