// Owns the heap's addresses: grows the heap (page_mapping.cpp), lends runs of units to spans, and
// gives free memory back to the system (page_release.cpp). Its one lock is taken last, after any
// class's.
#pragma once

#include <array>
#include <optional>

#include "lib/base/function_ref.h"
#include "lib/base/relaxed.h"
#include "lib/heap/layout.h"

namespace gleaner::heap {

// Huge pages are only for memory that is about to be filled: elsewhere they would bloat it.
enum class Density : std::uint8_t { kSparse, kDense };

// One bit for each chunk that has any unit of some kind.
using Summary = std::array<Relaxed<std::uint64_t>, kMaxChunks / kWordBits>;

class PageHeap {
 public:
  struct Request {
    std::size_t units;
    Density density = Density::kSparse;
    std::size_t alignment = kUnitSize;
    bool zeroed = false;
  };

  // Returns an empty range if memory is exhausted.
  Range take(const Request& request);
  // Takes exactly `memory`, which follows a span, if it is free or the heap can grow over it.
  bool take_exactly(Range memory, bool zeroed, Density least = Density::kSparse);
  void give(Range memory);

  // Whether take() would now serve this many units from dirty ones alone.
  [[nodiscard]] bool has_dirty_run(std::size_t units);

  // A dormant span is neither free nor active.
  void set_active(Range memory, bool active);

  // Releases free memory until no more than `kept_bytes` of it is resident.
  bool release_down_to(std::size_t kept_bytes);
  // Releases what a program that has shrunk is unlikely to need again soon.
  void release_excess();
  // Releases what has not been needed since the last call.
  void release_unused();
  // release_unused() will be called from now on, so it is safe to keep more meanwhile.
  void expect_idle_releases() { releases_when_idle_.set(true); }
  // For every chunk that `memory`, which is in use, touches.
  void change_density(Range memory, Density density);

  [[nodiscard]] std::size_t dirty_bytes() const { return dirty_units_.get() * kUnitSize; }
  [[nodiscard]] std::size_t active_bytes() const { return active_units_.get() * kUnitSize; }

  // These take no lock, so they work while the world is stopped. Each visits longest runs.
  void for_each_active_run(FunctionRef<void(Range)> visit) const;
  void for_each_run_of_active_chunks(FunctionRef<void(Range)> visit) const;
  // All of the heap, which grows around any mapping that the program has put in its way.
  void for_each_extent(FunctionRef<void(Range)> visit) const;

  os::Mutex& mutex() { return mutex_; }

 private:
  // One bit for each unit. Dirty units are free ones that may be resident, and are not zeros.
  struct Chunk {
    Relaxed<std::uint64_t> active;
    std::uint64_t free;
    std::uint64_t dirty;
    std::uint64_t released_early;  // Free, and released before it had lain idle.
    Density density;
    bool unmapped;  // Only if it is blank.

    // It has no page, so it can be given either density.
    [[nodiscard]] bool is_blank() const { return free == ~std::uint64_t{0} && dirty == 0; }
    // Density says nothing about units that have their pages already.
    [[nodiscard]] std::uint64_t free_for(Density wanted) const {
      return density == wanted || is_blank() ? free : dirty;
    }
  };
  enum class Occasion : bool { kEarly, kIdle };

  static constexpr std::size_t kNone = ~std::size_t{0};

  static std::size_t chunk_count() { return heap_range().size() / kChunkSize; }
  // In address order, until `visit` returns true.
  template <typename Visit>
  static void for_each_chunk(const Summary& summary, Visit visit) {
    const std::size_t count = chunk_count();
    for (std::size_t first = 0; first < count; first += kWordBits) {
      for (std::uint64_t word = summary[first / kWordBits].get(); word != 0; word &= word - 1) {
        const std::size_t index = first + std::countr_zero(word);
        if (index >= count || visit(index)) return;
      }
    }
  }
  template <typename UnitsOf>
  std::size_t find(const Summary& summary, std::size_t units, UnitsOf units_of) const;
  [[nodiscard]] std::size_t find_dirty(std::size_t units) const;
  [[nodiscard]] std::size_t free_units_at_top(Density density) const;
  Range choose(const os::Held& held, const Request& request);
  std::optional<Range> mark_taken(const os::Held& held, Range memory, Density density);
  void update(const os::Held& held, std::size_t index, std::uint64_t active, std::uint64_t free,
              std::uint64_t dirty);

  // In page_mapping.cpp.
  bool grow(const os::Held& held, std::size_t units, Density density);
  bool prepare(const os::Held& held, Range memory, Density density);
  void set_density(const os::Held& held, Range indices, Density density);
  void unmap_blank_chunks();

  // In page_release.cpp.
  void release_scraps(Range taken, Range dirty);
  bool release(std::size_t kept_bytes, Occasion occasion);
  bool release_from(std::size_t index, std::size_t most, Occasion occasion);

  // Static, so that they take no room in the library's file.
  static inline constinit Summary has_active{};
  static inline constinit Summary has_dirty{};
  static inline constinit std::array<Summary, 2> has_free{};  // By density.

  os::Mutex mutex_;
  os::Table<Chunk> chunks_{kMaxChunks};
  Relaxed<std::size_t> dirty_units_;
  Relaxed<std::size_t> active_units_;
  Relaxed<std::size_t> fewest_dirty_units_;  // Since release_unused().
  // Memory that was released early and then needed after all. That much more is kept, for a while.
  Relaxed<std::size_t> regretted_bytes_;
  Relaxed<bool> releases_when_idle_;
  Relaxed<bool> addresses_are_limited_;
  std::atomic<std::size_t> hole_count_{0};
  // Where the heap has leapt over mappings of the program's. With no room for another, it cannot
  // grow past one.
  std::array<Range, 64> holes_{};
};

extern constinit PageHeap page_heap;

}  // namespace gleaner::heap
