#include "lib/heap/bin.h"

#include <cstring>

#include "lib/base/bits.h"
#include "lib/heap/hooks.h"
#include "lib/heap/metadata.h"
#include "lib/heap/span_pool.h"

namespace gleaner::heap {
namespace {

// A heap smaller than this gets no huge pages: the first would add 2 MiB to a small program.
constexpr std::size_t kLeastUsageForHugePages = 4 * kMiB;

// In cache lines, for each span that brings a class to a new size. More slows a steady program
// whose classes drift: see the benchmark replace-1m.
constexpr std::uint16_t kScrubCredit = 8192;

// The takes from a stack between two looks at the policy, in a bin that has no chores.
constexpr std::uint32_t kTakesWithoutChores = 4096;
// In one that has, they are this many or up to twice as many.
constexpr std::uint32_t kLeastGap = 128;

// Keeping a span that has room again spares the lock.
bool is_worth_another_pass(const Span& span) {
  const Census census = span.census();
  return census.free * 4 >= span.slots && !is_draining(span, census);
}

}  // namespace

inline bool Bin::spend_on_scrubbing(std::size_t bytes) {
  if (scrub_credit_ == 0) return always_scrubs_;
  // A span of few slots must still see its first blocks through.
  scrub_credit_ -=
      std::min({std::size_t{scrub_credit_}, divide_up(bytes, 64), std::size_t{kScrubCredit / 64}});
  return true;
}

// Without credit a block is still scrubbed now and then, for a leak so slow that the credit is
// spent between two of its blocks. The gaps are random, or they might keep step with the program.
inline void Bin::plan_chores(bool scrub_next) {
  if (!scrubs_ && !scrub_next && policy.chance_per_byte.get() == 0) {
    takes_until_chore_ = kTakesWithoutChores;
    scrub_is_due_ = sample_is_due_ = false;
    return;
  }
  const std::uint32_t most = scrub_next ? 1 : kLeastGap + roll() % kLeastGap;
  const std::uint32_t passed = failures_before_success(policy.chance_of_sample(size_), most);
  sample_is_due_ = passed < most;
  takes_until_chore_ = std::min(passed + 1, most);
  // Samples that cut the gaps short must make scrubbing neither much rarer nor much commoner.
  scrub_is_due_ = scrubs_ && (passed + 1 >= most || roll() % 256 <= passed);
}

void* Bin::after_chores(std::size_t bytes, Bin& bin, Address block) {
  const bool scrub = bin.scrub_is_due_;
  const bool sample = bin.sample_is_due_;
  bin.plan_chores(scrub && bin.spend_on_scrubbing(bin.size_));
  if (sample) hooks.sampled(block, bytes);
  return scrub ? std::memset(pointer_to(block), 0, bin.size_) : pointer_to(block);
}

inline Span& Bin::span() const { return page_map.at(window_start_).span(); }

void Bin::let_go_of_span() {
  Span& owned = span();
  window_start_ = 0;
  LockedSpan(owned).let_go();
}

bool Bin::open_window(const Span& span, std::size_t first_group) {
  for (std::size_t group = first_group; group < span.groups(); ++group) {
    const std::uint64_t free = span.free_slots(group);
    if (free == 0) continue;
    // The freeing thread's last use of each block comes before ours.
    std::atomic_thread_fence(std::memory_order_acquire);
    sanitizer::acquire(&span);
    window_ = free;
    window_start_ = span.start + group * kWordBits * size_;
    window_states_ = span.states() + group * kWordBits;
    if (!span_is_zeros_ && spend_on_scrubbing(std::popcount(free) * size_)) {
      for_each_run(free, 0, [&](Range run) {
        std::memset(pointer_to(window_start_ + run.start * size_), 0, run.size() * size_);
      });
    }
    return true;
  }
  return false;
}

void Bin::make_stack(SizeClass size_class) {
  // A deeper stack absorbs longer bursts of frees, and holds more memory back from other threads.
  const std::size_t depth = std::clamp<std::size_t>(256 * kKiB / kShapes[size_class].size, 2, 128);
  if (bottom_ == nullptr) {
    top_ = bottom_ = static_cast<Recent*>(metadata.allocate(depth * sizeof(Recent)));
  }
  if (bottom_ != nullptr) limit_ = bottom_ + depth;
}

bool Bin::refill(BinId id) {
  const SizeClass size_class = id.size_class();
  size_ = kShapes[size_class].size;
  const Scrub scrub = policy.classes[size_class].scrub.get();
  always_scrubs_ = scrub == Scrub::kAlways;
  const bool starts_scrubbing = !scrubs_ && scrub != Scrub::kNever;
  scrubs_ |= starts_scrubbing;
  const bool has_plan = takes_until_chore_ != 0 && takes_until_chore_ <= 2 * kLeastGap;
  if (!has_plan || starts_scrubbing || always_scrubs_) plan_chores(scrubs_);
  Density density = Density::kSparse;
  if (window_start_ == 0) {
    if (!policy.quarantines) make_stack(size_class);
  } else {
    const Span& used = span();
    if (open_window(used, (window_states_ - used.states()) / kWordBits + 1)) return true;
    span_is_zeros_ = false;
    if (is_worth_another_pass(used) && open_window(used, 0)) return true;
    const std::size_t bytes = used.memory().size();
    let_go_of_span();
    report_growth(bytes);
    // This thread has filled one span of the class, so it will likely fill the next.
    if (size_ <= kMaxTinySize && usage() >= kLeastUsageForHugePages) density = Density::kDense;
  }
  const OwnedSpan owned = own_span(id, density, scrub);
  if (owned.span == nullptr) return false;
  window_start_ = owned.span->start;
  span_is_zeros_ = owned.is_zeros;
  if (owned.is_zeros) {
    scrub_credit_ = kScrubCredit;
    plan_chores(true);
  }
  hooks.before_writing(owned.span->memory());
  return open_window(*owned.span, 0);
}

void* Bin::take_from_next_window(BinId id, std::size_t bytes, std::uint64_t& withheld) {
  const bool resumes = withholds_;
  withholds_ = false;
  if (resumes) {
    window_ = withheld;
  } else if (!refill(id)) {
    return nullptr;
  }
  void* block = take_from_window();
  const Chance chance = policy.chance_of_sample(size_);
  if (chance == 0) return block;

  const std::uint32_t slots = std::popcount(window_);
  if (std::uint32_t passed = failures_before_success(chance, slots); passed < slots) {
    for (withheld = window_; passed > 0; --passed) withheld &= withheld - 1;
    window_ &= ~withheld;
    withholds_ = true;
  }
  if (resumes || roll() < chance) hooks.sampled(address_of(block), bytes);
  return block;
}

void Bin::flush() {
  while (has_recent()) {
    const Recent recent = *--top_;
    free_to_span(recent.block, page_map.at(recent.block).span(), *recent.state);
  }
  if (window_start_ == 0) return;
  window_ = 0;
  withholds_ = false;
  let_go_of_span();
}

void Bin::close() {
  if (limit_ == bottom_ && window_start_ == 0) return;
  flush();
  limit_ = bottom_;
}

void span_needs_attention(Span& span) {
  if (LockedSpan locked(span); locked) locked.refile();
  page_heap.release_excess();
}

}  // namespace gleaner::heap
