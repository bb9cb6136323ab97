#include "lib/heap/span_pool.h"

#include <array>
#include <cstring>
#include <utility>

#include "lib/base/intrusive_list.h"
#include "lib/heap/hooks.h"
#include "lib/heap/span_memory.h"
#include "lib/heap/span_records.h"

namespace gleaner::heap {
namespace {

using Phase = Span::Phase;

struct alignas(64) Pool {
  Relaxed<std::size_t> spans;
  Relaxed<std::size_t> most_spans;
  Relaxed<std::size_t> listed_units;
  // Oldest first, which gives each span time to gather free slots.
  std::array<IntrusiveList<Span>, kLanes> listed;
  // Those with only leaks in them serve any lane: their own may have no call site left.
  IntrusiveList<Span> vacant;

  IntrusiveList<Span>& list_of(const Span& span) {
    return span.vacant ? vacant : listed[span.bin.lane()];
  }
  void list(Span& span, bool is_vacant) {
    span.phase = Phase::kListed;
    span.vacant = is_vacant;
    span.countdown_when_visited = -1;
    span.scavenged = false;
    list_of(span).push_back(span);
    listed_units.set(listed_units.get() + span.units);
  }
  void unlist(Span& span, Phase phase) {
    span.phase = phase;
    list_of(span).remove(span);
    listed_units.set(listed_units.get() - span.units);
  }

  void count_spans(int more) {
    spans.set(spans.get() + more);
    most_spans.set(std::max(most_spans.get(), spans.get()));
  }
};

constinit std::array<Pool, kClassCount> pools;

// Apart from the pools, since a fork writes to every lock, and each page written is then copied.
struct alignas(64) PoolLock {
  os::Mutex mutex;
};
constinit std::array<PoolLock, kClassCount> pool_locks;

// A span is worth owning when an eighth of it is free. More wastes memory; fewer makes each refill
// search and lock for less.
std::uint32_t least_free(const Span& span) { return divide_up(span.slots, 8); }

// Describes a span whose slots are all `state`. The class's lock is held.
Span* describe(BinId bin, Range memory, State state, Phase phase) {
  const SizeClass size_class = bin.size_class();
  const std::size_t state_count = Span::state_count(size_class);
  Pool& pool = pools[size_class];
  Span* span = take_record(size_class);
  if (span == nullptr) return nullptr;
  span->start = memory.start;
  span->units = memory.size() / kUnitSize;
  span->slot_size = size_class == kLargeClass ? memory.size() : kShapes[size_class].size;
  pool.count_spans(1);
  span->bin = bin;
  span->phase = phase;
  span->in_use_when_last_seen = UINT16_MAX;
  span->drains = span->scavenged = span->stays_black = false;
  span->countdown.set(Span::kNotCounting);
  // A dormant span has forgotten which of its slots are named.
  if (policy.quarantines) {
    std::memset(span->named(), state == State::kParked ? 0xff : 0, state_count / 8);
  }
  auto* states = reinterpret_cast<State*>(span->states());
  std::memset(states, static_cast<int>(state), span->slots);
  std::memset(states + span->slots, static_cast<int>(State::kAbsent), state_count - span->slots);
  page_map.publish(*span, memory);
  return span;
}

// Returns the span's start, or 0.
//
// Invariant [pointer-before-state]: a block's address is in a register or on the stack before its
// state says that it is allocated, or a cycle could find it unreachable before malloc returns it.
Address create(BinId bin, Range memory, State state, Phase phase) {
  if (memory.empty()) return 0;
  Address start = keep_visible(memory.start);
  {
    const os::Held held(pool_mutex(bin.size_class()));
    Span* span = describe(bin, memory, state, phase);
    if (span == nullptr) {
      start = 0;
    } else if (is_live(state)) {
      span->counted_bytes = memory.size();
      used_bytes.add(memory.size());
    }
  }
  cpu::order_stores();  // For [state-before-use].
  if (start == 0) page_heap.give(memory);
  return start;
}

}  // namespace

std::size_t listed_bytes() {
  std::size_t units = 0;
  for (const Pool& pool : pools) units += pool.listed_units.get();
  return units * kUnitSize;
}

LockedSpan::LockedSpan(Span& span) : mutex_(&pool_mutex(span.size_class)) {
  mutex_->lock();
  // A record whose page was released had no class, and may have been taken again since.
  if (span.phase != Phase::kUnused && mutex_ == &pool_mutex(span.size_class)) span_ = &span;
}

LockedSpan::LockedSpan(Address address, Dormant dormant) {
  for (MapEntry entry = page_map.at(address);;) {
    const bool wake = entry.is_dormant() && dormant == Dormant::kRevive;
    if (!entry.has_span() && !wake) return;
    os::Mutex& mutex = pool_mutex(wake ? entry.dormant_class() : entry.bin().size_class());
    mutex.lock();
    const MapEntry before = std::exchange(entry, page_map.at(address));
    if (entry == before) {
      mutex_ = &mutex;
      span_ = wake ? revive(address, entry) : &entry.span();
      return;
    }
    mutex.unlock();
  }
}

LockedSpan::~LockedSpan() {
  if (mutex_ != nullptr) mutex_->unlock();
  if (!emptied_.empty()) page_heap.give(emptied_);
}

// Which slots were free is forgotten. They return as parked blocks that nobody will free.
Span* LockedSpan::revive(Address address, MapEntry entry) {
  const Range memory = entry.dormant_memory(address);
  page_heap.set_active(memory, true);  // First, for [whole-before-page-heap].
  Span* span = describe(BinId(entry.dormant_class()), memory, State::kParked, Phase::kIdle);
  if (span == nullptr) page_heap.set_active(memory, false);
  return span;
}

void LockedSpan::unlist() {
  if (span_->phase == Phase::kListed) pools[span_->size_class].unlist(*span_, Phase::kIdle);
}

void LockedSpan::count(std::size_t bytes) {
  const std::size_t before = std::exchange(span_->counted_bytes, bytes);
  if (bytes != before) used_bytes.add(bytes - before);
}

void LockedSpan::discard() {
  unlist();
  count(0);
  pools[span_->size_class].count_spans(-1);
  span_->phase = Phase::kUnused;
  give_record(*std::exchange(span_, nullptr));
}

void LockedSpan::refile() {
  Span& span = *span_;
  if (span.phase == Phase::kOwned || span.phase == Phase::kClaimed) {
    span.countdown.set(Span::kNotCounting);
    return;
  }
  // A free that the census misses finds zero here, and waits for the lock to ask for another.
  span.countdown.exchange(0);
  cpu::order_after_exchange();
  const Census census = span.census();
  if (census.free == span.slots) {
    emptied_ = span.memory();
    page_map.erase(emptied_);
    return discard();
  }
  count(is_erased(span) ? 0 : (census.in_use + census.leaked) * span.slot_size);

  const bool draining = is_draining(span, census);
  if (draining != span.drains && span.size_class != kLargeClass) {
    span.drains = draining;
    page_map.publish(span, span.memory());
  }
  const bool has_room = !draining && census.free >= least_free(span);
  const bool vacant = census.in_use == 0 && !span.is_pointer_free();
  if (!has_room || span.vacant != vacant) unlist();
  if (has_room && span.phase != Phase::kListed) pools[span.size_class].list(span, vacant);
  const bool waits_for_room = span.phase == Phase::kIdle && !draining;
  span.countdown.set(
      static_cast<std::int32_t>(waits_for_room ? least_free(span) - census.free : census.in_use));
}

void LockedSpan::let_go() {
  span_->phase = Phase::kIdle;
  refile();
}

bool LockedSpan::claim() {
  if (span_->phase == Phase::kOwned) return false;
  unlist();
  span_->phase = Phase::kClaimed;
  return true;
}

void LockedSpan::make_dormant() {
  const Range memory = span_->memory();
  page_map.fill(memory, memory.start,
                [&](std::size_t unit) { return MapEntry::dormant(*span_, unit); });
  discard();
  page_heap.set_active(memory, false);  // Last, for [whole-before-page-heap].
}

void LockedSpan::resize(std::size_t units) {
  const Range before = span_->memory();
  span_->units = units;
  span_->slot_size = units * kUnitSize;
  const Range after = span_->memory();
  page_map.publish(*span_, {before.end, after.end});
  page_map.erase({after.end, before.end});
  count(span_->slot_size);
}

bool needs_scrubbing(SizeClass size_class, Scrub scrub) {
  const Pool& pool = pools[size_class];
  return scrub == Scrub::kAlways ||
         (scrub == Scrub::kWhileGrowing && pool.spans.get() >= pool.most_spans.get());
}

void forget_greatest_sizes() {
  for (Pool& pool : pools) pool.most_spans.set(pool.spans.get());
}

OwnedSpan own_span(BinId bin, Density density, Scrub scrub) {
  Pool& pool = pools[bin.size_class()];
  {
    const os::Held held(pool_mutex(bin.size_class()));
    Span* span = pool.listed[bin.lane()].front();
    if (span == nullptr && bin.lane() != kPointerFreeLane) span = pool.vacant.front();
    if (span != nullptr) {
      pool.unlist(*span, Phase::kOwned);
      if (std::exchange(span->bin, bin).lane() != bin.lane())
        page_map.publish(*span, span->memory());
      span->countdown.set(Span::kNotCounting);
      return {.span = span};
    }
  }
  const std::size_t units = kShapes[bin.size_class()].units;
  const bool zeroed = needs_scrubbing(bin.size_class(), scrub);
  const PageHeap::Request request{.units = units, .density = density, .zeroed = zeroed};
  const Address start = create(bin, memory_for_span(bin, request), State::kFree, Phase::kOwned);
  if (start == 0) return {};
  return {.span = &page_map.at(start).span(), .is_zeros = zeroed};
}

Address create_large_block(BinId bin, const PageHeap::Request& request) {
  return create(bin, memory_for_span(bin, request), State::kNew, Phase::kIdle);
}

void for_each_span(FunctionRef<void(LockedSpan&)> visit, Range starting_in) {
  Address next = 0;
  page_heap.for_each_active_run([&](Range run) {
    run = run.within(starting_in);
    for (next = std::max(next, run.start); next < run.end;) {
      LockedSpan span(next);
      const bool starts_here = span && span->start == next;
      next = span ? span->memory().end : next + kUnitSize;
      if (starts_here) visit(span);
    }
  });
}

os::Mutex& pool_mutex(SizeClass size_class) { return pool_locks[size_class].mutex; }

}  // namespace gleaner::heap
