#include "lib/heap/settings.h"

#include "lib/heap/blank_pages.h"
#include "lib/heap/page_set.h"
#include "lib/heap/span_pool.h"
#include "lib/os/careful_read.h"

namespace gleaner::heap {
namespace {

// No two blocks share one.
using Grains = Grid<kMinAlignment>;

// Beside the settings of a page: all of it is secret.
constexpr std::uint8_t kAllSecret = 64;
// Reading more would hold the program up, and might fault in what it never touched.
constexpr std::size_t kMostToRead = 16 * kMiB;

// The custom pages that have been through note_setting().
constinit PageSet noted_pages;
constinit os::Table<std::atomic<std::uint8_t>> flags{os::kMaxHeapBytes / kPageSize};
// A bit for each grain, for secrets that are less than a page.
constinit os::Table<std::atomic<std::uint64_t>> secrets{os::kMaxHeapBytes / kMinAlignment /
                                                        kWordBits};
constinit std::atomic<bool> lost_track{false};  // For want of memory.

std::atomic<std::uint8_t>& flags_of(Range part) { return flags[Pages::index(part.start)]; }

template <typename Visit>
void for_each_part_of_a_page(Range memory, Visit visit) {
  for_each_piece(memory.widened_to(kPageSize), kPageSize,
                 [&](Range page) { visit(page.within(memory)); });
}

// Leaves out words that are zero, so that a table that holds nothing takes no memory.
template <typename Visit>
void for_each_word_of_secrets(Range part, Visit visit) {
  for_each_word(Grains::indices(part), [&](std::size_t index, std::uint64_t mask) {
    if (index < secrets.capacity() && secrets[index] != 0) visit(secrets[index], mask);
  });
}

void add_secret(Range part) {
  const Range grains = Grains::indices(part);
  if (part.size() < kPageSize && secrets.ensure(divide_up(grains.end, kWordBits))) {
    for_each_word(grains, [](std::size_t index, std::uint64_t mask) { secrets[index] |= mask; });
  } else {
    flags_of(part) |= kAllSecret;
  }
}

void remove_secret(Range part) {
  if (part.size() == kPageSize) flags_of(part) &= ~kAllSecret;
  for_each_word_of_secrets(part, [](auto& word, std::uint64_t mask) { word &= ~mask; });
}

// Of the whole page.
bool is_plain(Range part) {
  if (Pages::index(part.start) >= flags.capacity()) return true;
  // In this order, since a secret is added before its setting is removed.
  bool plain = flags_of(part) == 0;
  for_each_word_of_secrets(part.widened_to(kPageSize),
                           [&](auto&, std::uint64_t) { plain = false; });
  return plain;
}

void take_back(Range page) {
  // While it is locked the page cannot be released or moved, for which it must seem custom.
  const LockedSpan span(page.start);
  if (!span || !noted_pages.overlaps(page) || file_backed_pages.overlaps(page)) return;
  for (PageSet* pages : {&noted_pages, &custom_pages}) pages->remove(page);
  // Pairs with the fence in note_setting(): either we see the setting, or its thread sees the gap.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (is_plain(page) && !lost_track) return;
  for (PageSet* pages : {&noted_pages, &custom_pages}) pages->add(page);
}

}  // namespace

void note_setting(Range memory, Setting setting) {
  memory = memory.within(heap_range());
  if (memory.empty()) return;
  if (flags.ensure(Pages::indices(memory).end) && noted_pages.cover(memory.end)) {
    for_each_part_of_a_page(memory, [&](Range part) {
      flags_of(part) |= static_cast<std::uint8_t>(setting);
      if (setting >= Setting::kLock) add_secret(part);
    });
    noted_pages.add(memory);
  } else {
    lost_track = true;
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void note_undone(Range memory, Setting setting) {
  memory = memory.within(heap_range());
  if (memory.empty()) return;
  for_each_part_of_a_page(memory, [&](Range part) {
    if (is_plain(part)) return;
    if (setting >= Setting::kLock) {
      const bool wiped = memory.size() <= kMostToRead &&
                         os::read_if_readable<char>(part.start).has_value() && is_zeros(part);
      wiped ? remove_secret(part) : add_secret(part);
    }
    flags_of(part) &= ~static_cast<std::uint8_t>(setting);
  });
}

void forget_settings(Range pages) {
  for_each_piece(pages, kPageSize, [](Range page) {
    if (is_plain(page)) return;
    remove_secret(page);
    flags_of(page) = 0;
  });
  noted_pages.remove(pages);
}

void take_back_plain_pages() {
  if (lost_track) return;
  noted_pages.for_each_member(heap_range(), [](Range run) {
    for_each_piece(run, kPageSize, [](Range page) {
      if (is_plain(page)) take_back(page);
    });
  });
}

}  // namespace gleaner::heap
