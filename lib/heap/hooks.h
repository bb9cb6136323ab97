// How the heap calls the layers above it, and what they may tell it.
#pragma once

#include <array>

#include "lib/base/relaxed.h"
#include "lib/heap/dice.h"
#include "lib/heap/size_class.h"

namespace gleaner::heap {

enum class BadFree : std::uint8_t {
  kDouble,
  kOfReclaimed,
  kInvalid,  // In the heap, and not the start of a slot.
  kForeign,  // Outside the heap. It may be another allocator's block, such as the loader's.
  kRealloc,  // Of anything in the heap but a block.
};

// Each is called with no lock of the heap's held, except `before_writing`.
struct Hooks {
  // Before anything is allocated, and now and then afterwards.
  void (*before_first_use)() = [] {};
  // After `bytes` were added to a heap whose usage() is at or over policy.attention, or to
  // a quarantine that is at or over its budget.
  void (*grew)(std::size_t bytes) = [](std::size_t) {};
  // When the quarantine may hold memory that is needed. Returns after a cycle, if one can run.
  void (*await_cycle)() = [] {};
  // Before memory is handed out to be filled.
  void (*before_writing)(Range memory) = [](Range) {};
  // Before a pinned block in `memory` is freed. A block that this leaves pinned is not freed, and
  // in time is found as a leak.
  void (*let_go_of_pins)(Range memory) = [](Range) {};
  // On a thread that has used the heap, among its destructors.
  void (*thread_ends)() = [] {};
  // After a block has become new with its contents in place, or has had pages moved in.
  void (*made_new)(Range block) = [](Range) {};
  // Before a block that chance has picked is handed out. `bytes` is what the program asked for.
  void (*sampled)(Address block, std::size_t bytes) = [](Address, std::size_t) {};
  // Before a live block that chance has picked goes into quarantine.
  void (*watch)(Range block) = [](Range) {};
  // For a call that has done nothing. `size` is the slot's, or 0 if there is none.
  void (*bad_free)(BadFree kind, Address address, std::size_t size) = [](BadFree, Address,
                                                                         std::size_t) {};
};

// Defined by whoever links the heap, so that they are in place before any constructor runs.
extern const Hooks hooks;

// Old pointers in a recycled block keep leaks alive, and can chain them without bound. Zeroing such
// blocks cures that, at a price. A chain needs its class to grow, and to be cut only now and then.
enum class Scrub : std::uint8_t {
  kNever,
  kWhileGrowing,  // For a while after the class has reached a new size; otherwise a sample.
  kAlways,
};

struct ClassPolicy {
  Relaxed<Scrub> scrub;
  // If not zero, allocations go to a lane chosen by their call site and this number.
  Relaxed<std::uint8_t> lane_salt;
  Relaxed<bool> was_parked;  // Some of its blocks have been.
};

// A request of `from` bytes or more gets one byte extra. A pointer just past such a block still
// lies in its slot, and is told from a pointer to the next block.
struct Padding {
  std::size_t from;
  const std::uint8_t* tiny_classes;  // By the bytes requested.
};
template <std::size_t kFrom>
inline constexpr Padding kPaddingFrom{kFrom, kClassByRequest<kFrom>.data()};
inline constexpr Padding kNoPadding = kPaddingFrom<SIZE_MAX>;

// Laid out so that what malloc reads never starts a page, where it would fight every page-aligned
// block for one set of the cache: see the benchmark blocks-1k-32k.
struct alignas(256) Policy {
  std::array<ClassPolicy, kClassCount> classes{};
  Padding padding = kNoPadding;  // Set before the first allocation.
  bool quarantines = false;      // Set before the first allocation too.
  Relaxed<std::size_t> attention{SIZE_MAX};
  Relaxed<std::size_t> quarantine_budget{SIZE_MAX};
  // Of being sampled, for each byte of a slot. Zero until sampling starts, and then fixed.
  Relaxed<Chance> chance_per_byte;

  [[nodiscard]] std::size_t padded(std::size_t bytes) const {
    return bytes + (bytes >= padding.from ? 1 : 0);
  }
  // For a size that nobody has checked.
  [[nodiscard]] std::size_t padded_safely(std::size_t bytes) const {
    return padded(std::min(bytes, os::kMaxHeapBytes + 1));
  }
  [[nodiscard]] std::size_t usable(std::size_t slot_size) const {
    return slot_size - (slot_size >= padding.from ? 1 : 0);
  }
  [[nodiscard]] Chance chance_of_sample(std::size_t slot_size) const {
    return std::min(kCertain, std::min<std::size_t>(slot_size, kGiB) * chance_per_byte.get());
  }
};
inline constinit Policy policy;

struct Counters {
  Relaxed<std::uint64_t> returned_blocks;  // Taken for leaks, then seen in use.
  Relaxed<std::uint64_t> invalid_frees;
  // Asked for by calls of realloc in progress. Only registers point to those blocks yet.
  Relaxed<std::size_t> moving_bytes;
  Relaxed<std::uint64_t> reclaimed_then_freed;
  Relaxed<std::size_t> quarantined_bytes;  // About that much has yet to be looked at by a cycle.
};
inline constinit Counters counters;

}  // namespace gleaner::heap
