#include "scanner/leaks/evidence.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "lib/heap/page_set.h"
#include "scanner/mark/heap_pointers.h"
#include "scanner/roots/careful_reader.h"
#include "scanner/world/fault_guard.h"

namespace gleaner::leaks {
namespace {

using heap::State;

class Lookup {
 public:
  explicit Lookup(std::span<Suspect> suspects) : suspects_(suspects) {
    for (const Suspect& suspect : suspects) {
      const Range pages = suspect.block.widened_to(kPageSize);
      for (std::size_t page = 0; page < std::min(pages.size() / kPageSize, kBits); ++page) {
        const std::size_t index = pages.start / kPageSize + page;
        pages_[index % kBits / kWordBits] |= bit(index);
      }
    }
  }

  [[nodiscard]] Range bounds() const {
    return {suspects_.front().block.start, suspects_.back().block.end};
  }

  [[nodiscard]] Suspect* around(Address address) const {
    const std::size_t index = address / kPageSize;
    if ((pages_[index % kBits / kWordBits] & bit(index)) == 0) return nullptr;
    const auto after = std::ranges::upper_bound(
        suspects_, address, {}, [](const Suspect& suspect) { return suspect.block.start; });
    return after != suspects_.begin() && after[-1].block.contains(address) ? &after[-1] : nullptr;
  }

 private:
  static constexpr std::size_t kBits = 65536;  // 8 KiB, which stays in the first cache.

  std::span<Suspect> suspects_;
  std::array<std::uint64_t, kBits / kWordBits> pages_{};  // Folded. Most addresses stop here.
};

// Leaves out what the program has protected, and the untouched pages of a large block.
void read(Range blocks, FunctionRef<void(Range)> visit) {
  if (heap::custom_pages.overlaps(blocks)) return;
  if (blocks.size() < 2 * heap::kMaxSmallSize ||
      !roots::for_each_used_page(blocks, roots::Backing::kAnonymous, visit)) {
    visit(blocks);
  }
}

// Visits runs of old blocks, or only of white ones, with their slot size. Like the marker it takes
// no lock: a span that is recycled meanwhile has no old block, and its memory stays readable.
void for_each_old_run(const scanner::MarkTable& table, bool only_white,
                      FunctionRef<void(Range, std::size_t)> visit) {
  table.for_each([&](const scanner::SpanMarks& marks) {
    const heap::MapEntry entry = heap::page_map.at(marks.start);
    if (!entry.has_span() || !marks.describes(entry.span())) return;
    const heap::Span& span = entry.span();
    RangeJoiner joiner([&](Range slots) {
      visit(
          Range::sized(marks.start + slots.start * marks.slot_size, slots.size() * marks.slot_size),
          marks.slot_size);
    });
    for (std::size_t group = 0; group < marks.group_count; ++group) {
      const std::uint64_t chosen = only_white ? table.whites(span, group) : ~std::uint64_t{0};
      if (chosen == 0) continue;
      for_each_run(chosen & span.slots_that_are(group, State::kOld), group * kWordBits, joiner);
    }
  });
}

void for_each_pointer(Range blocks, FunctionRef<void(Address)> visit) {
  read(blocks, [&](Range memory) { for_each_heap_pointer(memory, visit); });
}

// A fault only leaves the evidence incomplete.
void guarded(FunctionRef<void()> work) { std::ignore = world::runs_without_fault(work); }

}  // namespace

void count_pointers_from_lost(const scanner::MarkTable& table, std::span<Suspect> suspects) {
  if (suspects.empty()) return;
  const Lookup lookup(suspects);
  guarded([&] {
    for_each_old_run(table, true, [&](Range blocks, std::size_t) {
      for_each_pointer(blocks, [&](Address pointer) {
        if (Suspect* suspect = lookup.around(pointer); suspect != nullptr) ++suspect->pointers;
      });
    });
    // A block's pointers into itself were counted with the rest.
    for (Suspect& suspect : suspects) {
      if (suspect.pointers == 0) continue;
      for_each_pointer(suspect.block, [&](Address pointer) {
        if (suspect.block.contains(pointer)) --suspect.pointers;
      });
    }
  });
}

void match_offsets(const scanner::MarkTable& table, std::span<Suspect> suspects) {
  if (suspects.empty()) return;
  const Lookup lookup(suspects);
  const Range bounds = lookup.bounds();
  const auto try_target = [&](Address target) {
    if (!bounds.contains(target)) return;
    Suspect* suspect = lookup.around(target);
    if (suspect != nullptr && suspect->block.start == target) suspect->matches_offset = true;
  };
  guarded([&] {
    for_each_old_run(table, false, [&](Range blocks, std::size_t slot_size) {
      read(blocks, [&](Range memory) {
        Address block = blocks.start;
        for (Address at = memory.start; at < memory.end; at += sizeof(Address)) {
          // Relaxed, since the program may be writing it, and either value will do as evidence.
          // The lowest bit may say that it is an offset, as in fontconfig.
          const Address offset =
              __atomic_load_n(pointer_to<Address>(at), __ATOMIC_RELAXED) & ~Address{1};
          if (offset + kPageSize <= 2 * kPageSize) continue;
          while (at - block >= slot_size) block += slot_size;
          try_target(at + offset);
          try_target(block + offset);
        }
      });
    });
  });
}

}  // namespace gleaner::leaks
