// A span's description and the state byte of each of its slots. Both lie outside the heap.
//
// Invariant [type-stable-spans]: a Span's memory only ever holds a Span of the same class. A late
// `free` may therefore count down, and lock the class of, a span that has since been recycled.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "lib/base/relaxed.h"
#include "lib/heap/size_class.h"

namespace gleaner::heap {

enum class State : std::uint8_t {
  kFree,
  kReclaimed,    // Free, by the sweep's doing.
  kCached,       // Free, in one thread's stack of recent frees.
  kAbsent,       // Past the last slot.
  kQuarantined,  // Freed, and not to be reused while anything points to it.
  kHeld,         // The same, since before the last cycle ended.
  kLeaked,       // Found unreachable, and still in memory.
  kParked,       // Found unreachable, and at least partly on disk. The collector never reads it.
  kPinned,       // In use by the kernel, so `free` must ask first. Always black.
  // New, and its call stack was sampled. The two take turns, cycle by cycle: see [sample-is-block].
  kSampledEven = 0x80,
  kSampledOdd,
  kNew,  // Allocated since the last cycle began: black.
  kOld,  // Allocated before that.
};
using SlotState = Relaxed<State>;

constexpr bool is_live(State state) { return state >= State::kSampledEven; }
constexpr bool is_new(State state) { return is_live(state) && state != State::kOld; }
constexpr bool is_quarantined(State state) {
  return state == State::kQuarantined || state == State::kHeld;
}
constexpr bool is_allocated(State state) { return state >= State::kLeaked; }

// Lanes keep the call sites of a leaking class in separate spans. Lane 0 serves the rest.
inline constexpr std::size_t kLanes = 16;
// The last is for blocks that the program has declared to hold no pointer.
inline constexpr std::uint32_t kPointerFreeLane = kLanes - 1;
// No thread has a bin for this one. The page map gives it to draining spans, so that a block freed
// there goes to no stack of recent frees, to be used again.
inline constexpr std::uint32_t kDrainingLane = kLanes - 2;

// A class and a lane. Each thread has a bin for each.
class BinId {
 public:
  static constexpr std::uint32_t kClassMask = 127;
  static constexpr std::uint32_t kCount = (kClassMask + 1) * kLanes;

  constexpr BinId() = default;
  constexpr explicit BinId(std::uint32_t class_or_index, std::uint32_t lane = 0)
      : index_(class_or_index + lane * (kClassMask + 1)) {}

  [[nodiscard]] constexpr std::uint32_t index() const { return index_; }
  [[nodiscard]] constexpr SizeClass size_class() const { return index_ & kClassMask; }
  [[nodiscard]] constexpr std::uint32_t lane() const { return index_ / (kClassMask + 1); }

 private:
  std::uint32_t index_ = 0;
};

struct Census {
  std::uint32_t free = 0;
  std::uint32_t leaked = 0;
  std::uint32_t parked = 0;
  std::uint32_t in_use = 0;  // Live, cached or quarantined.

  [[nodiscard]] std::uint32_t dead() const { return leaked + parked; }
};

// The fields change under the class's lock, except where noted. The state bytes follow.
struct alignas(64) Span {
  enum class Phase : std::uint8_t {
    kUnused,
    kOwned,    // One thread allocates from it, and only that thread turns kFree into kNew.
    kListed,   // It has room, and waits for an owner.
    kIdle,     // Full, or draining because much of it has leaked.
    kClaimed,  // The collector is parking it.
  };

  static constexpr std::int32_t kNotCounting = INT32_MAX;

  Address start = 0;
  std::size_t slot_size = 0;
  Span* previous = nullptr;
  Span* next = nullptr;
  std::size_t counted_bytes = 0;  // Its share of usage().
  std::uint32_t units = 0;
  // Frees until the span is looked at again. Counted without the lock, so some are lost; the next
  // sweep makes up for them.
  Relaxed<std::int32_t> countdown;
  BinId bin;
  std::uint16_t slots = 0;
  std::uint16_t in_use_when_last_seen = 0;  // For the collector, to tell whether it still drains.
  std::int16_t countdown_when_visited = 0;  // For the scavenger, to tell whether it lies idle.
  std::uint8_t size_class = 0;              // Never changes, but for zero: see span_records.h.
  Phase phase = Phase::kUnused;
  bool drains : 1 = false;       // As the page map has it.
  bool vacant : 1 = false;       // Listed with no block in use.
  bool scavenged : 1 = false;    // Its free pages have been released.
  bool stays_black : 1 = false;  // Not all of its new blocks were allocated during this cycle.

  // One more than there are slots, if the last leaves a gap, and whole groups of 64.
  static constexpr std::size_t state_count(SizeClass size_class) {
    const ClassShape shape = kShapes[size_class];
    const bool gap = std::size_t{shape.slots} * shape.size < shape.units * kUnitSize;
    return align_up(shape.slots + (gap ? 1 : 0), kWordBits);
  }

  [[nodiscard]] bool is_pointer_free() const { return bin.lane() == kPointerFreeLane; }
  [[nodiscard]] SlotState* states() const {
    return pointer_to<SlotState>(address_of(this) + sizeof(Span));
  }
  // Under quarantine, a word for each group: the slots that parked memory points to.
  [[nodiscard]] std::uint64_t* named() const {
    return pointer_to<std::uint64_t>(address_of(states() + state_count(size_class)));
  }
  [[nodiscard]] Range memory() const { return Range::sized(start, units * kUnitSize); }
  [[nodiscard]] Range slot_memory(Range slot_run) const {
    return {start + slot_run.start * slot_size, start + slot_run.end * slot_size};
  }
  // Every slot that `part` touches.
  [[nodiscard]] Range slots_in(Range part) const {
    const Range inside = part.within(slot_memory({0, slots}));
    if (inside.empty()) return {};
    const SlotDivider divider = kDividers[size_class];
    return {divider.divide(inside.start - start).slot,
            divider.divide(inside.end - 1 - start).slot + 1};
  }

  [[nodiscard]] std::optional<std::size_t> slot_starting_at(Address block) const {
    const Range run = slots_in(Range::sized(block, 1));
    if (run.empty() || slot_memory(run).start != block) return std::nullopt;
    return run.start;
  }

  // Slots are examined 64 at a time, in groups.
  [[nodiscard]] std::size_t groups() const { return divide_up(slots, kWordBits); }
  [[nodiscard]] std::uint64_t slots_between(std::size_t group, State low, State high) const {
    return cpu::bytes_between(states() + group * kWordBits, static_cast<std::uint8_t>(low),
                              static_cast<std::uint8_t>(high));
  }
  [[nodiscard]] std::uint64_t slots_that_are(std::size_t group, State state) const {
    return slots_between(group, state, state);
  }
  [[nodiscard]] std::uint64_t free_slots(std::size_t group) const {
    return slots_between(group, State::kFree, State::kReclaimed);
  }
  [[nodiscard]] std::uint64_t live_slots(std::size_t group) const {
    return slots_between(group, State::kSampledEven, State::kOld);
  }

  // Changes those of the `chosen` slots that are `from`, losing no store that races with it.
  // Returns the slots that it changed.
  std::uint64_t change(std::size_t group, std::uint64_t chosen, State from, State to) const;
  void change(Range slot_run, State from, State to) const;
  std::uint64_t make_old(std::size_t group, State from) const {
    return change(group, slots_that_are(group, from), from, State::kOld);
  }

  [[nodiscard]] std::uint32_t count(State low, State high) const {
    return cpu::count_bytes_between(states(), groups() * kWordBits, static_cast<std::uint8_t>(low),
                                    static_cast<std::uint8_t>(high));
  }
  [[nodiscard]] Census census() const;
};
static_assert(sizeof(Span) == 64);

// Nothing more is allocated from a span that has half leaked, so that its pages turn white. Waiting
// longer saves disk, and costs memory: see the benchmark requests-skip10.
inline bool is_draining(const Span& span, const Census& census) {
  return census.dead() * 2 >= span.slots;
}

// A large block in quarantine that has given its pages back.
inline bool is_erased(const Span& span) { return span.size_class == kLargeClass && span.scavenged; }

// Makes the compiler hold an address, whole, at this point, where a scan of the thread finds it.
[[gnu::always_inline]] inline Address keep_visible(Address address) {
  asm volatile("" : "+r"(address) : : "memory");
  return address;
}

}  // namespace gleaner::heap
