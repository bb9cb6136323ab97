// A set of heap pages, one bit each. Any thread may read or change it.
#pragma once

#include "lib/base/relaxed.h"
#include "lib/heap/layout.h"

namespace gleaner::heap {

// Its ranges are of addresses within the heap, and stand for every page that they touch.
class PageSet {
 public:
  // Makes room, so that adding any page below `end` cannot fail.
  [[nodiscard]] bool cover(Address end) {
    return words_.ensure(divide_up(Pages::index(end - 1) + 1, kWordBits));
  }

  bool add(Range memory) {
    if (memory.empty()) return true;
    if (!cover(memory.end)) return false;
    for_each_word(Pages::indices(memory),
                  [&](std::size_t index, std::uint64_t mask) { words_[index].set_bits(mask); });
    return true;
  }
  void remove(Range memory) {
    for_each_word(Pages::indices(memory), [&](std::size_t index, std::uint64_t mask) {
      if ((word(index) & mask) != 0) words_[index].clear_bits(mask);
    });
  }
  void clear() { words_.wipe(); }

  [[nodiscard]] bool contains(Address address) const {
    const std::size_t page = Pages::index(address);
    return (word(page / kWordBits) & bit(page)) != 0;
  }
  [[nodiscard]] bool overlaps(Range memory) const {
    std::uint64_t found = 0;
    for_each_word(Pages::indices(memory),
                  [&](std::size_t index, std::uint64_t mask) { found |= word(index) & mask; });
    return found != 0;
  }

  // Pages 64 * index and up.
  [[nodiscard]] std::uint64_t word(std::size_t index) const {
    return index < words_.capacity() ? words_[index].get() : 0;
  }

  // Visits the longest runs of pages in `memory` that `word_at` selects, in order.
  template <typename WordAt, typename Visit>
  static void for_each_selected(Range memory, WordAt word_at, Visit visit) {
    RangeJoiner joiner([&](Range pages) { visit(Pages::memory(pages)); });
    for_each_word(Pages::indices(memory), [&](std::size_t index, std::uint64_t mask) {
      for_each_run(word_at(index) & mask, index * kWordBits, joiner);
    });
  }
  template <typename Visit>
  void for_each_member(Range memory, Visit visit) const {
    for_each_selected(
        memory, [&](std::size_t index) { return word(index); }, visit);
  }
  template <typename Visit>
  void for_each_gap(Range memory, Visit visit) const {
    for_each_selected(
        memory, [&](std::size_t index) { return ~word(index); }, visit);
  }

 private:
  os::Table<Relaxed<std::uint64_t>> words_{os::kMaxHeapBytes / kPageSize / kWordBits};
};

// Pages whose protection, locking or advice the program has set itself. They are never
// write-protected or parked, and are read with care. settings.h says when that ends.
inline constinit PageSet custom_pages;

// Pages on which the sweep has ever reclaimed a block. It outlasts the spans, whose states say
// more.
inline constinit PageSet reclaimed_pages;

// Pages that realloc has moved to or from, which has left them mappings of their own.
inline constinit PageSet moved_pages;

// Pages that are mapped from a spill file, and those of them not known to have come back.
inline constinit PageSet file_backed_pages;
inline constinit PageSet parked_pages;

}  // namespace gleaner::heap
