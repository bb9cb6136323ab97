// When a page that the program has set properties of ceases to be custom.
#include "lib/heap/settings.h"

#include "tests/unit/heap/test_heap.h"

namespace gleaner::heap {
namespace {

class OnePage : public EmptyHeap {
 public:
  ~OnePage() { deallocate(pointer_to(page.start)); }

  static void set(Range memory, Setting setting) {
    note_setting(memory, setting);
    REQUIRE(custom_pages.add(memory));
  }
  static void fill(Range memory, int value) {
    std::memset(pointer_to(memory.start), value, memory.size());
  }
  [[nodiscard]] bool stays_custom() const {
    take_back_plain_pages();
    return custom_pages.overlaps(page);
  }

  Range page = Range::sized(address_of(allocate_zeroed(kMiB)), kPageSize);
  Range key = Range::sized(page.start + 32, 20);
  Range other_key = Range::sized(page.start + 64, 32);
};

TEST_CASE_FIXTURE(OnePage, "a page is custom until all of its settings are undone") {
  set(page, Setting::kProtection);
  set(page, Setting::kNoDump);
  note_undone(page, Setting::kNoDump);
  CHECK(stays_custom());
  fill(page, 1);
  note_undone(page, Setting::kProtection);
  CHECK_FALSE(stays_custom());

  set(page, Setting::kLasting);
  set(page, Setting::kProtection);
  note_undone(page, Setting::kProtection);
  CHECK(stays_custom());
}

TEST_CASE_FIXTURE(OnePage, "only wiping ends a secret [secrets-stay-custom]") {
  fill(page, 1);
  for (const Range secret : {key, page}) {
    set(secret, Setting::kLock);
    note_undone(secret, Setting::kLock);
    CHECK(stays_custom());
    fill(secret, 0);
    note_undone(secret, Setting::kLock);
    CHECK_FALSE(stays_custom());
  }
}

TEST_CASE_FIXTURE(OnePage, "unlocking a page does not end a neighbour's secret") {
  set(key, Setting::kLock);
  set(other_key, Setting::kLock);
  note_undone(key, Setting::kLock);
  CHECK(stays_custom());
  note_undone(other_key, Setting::kLock);
  CHECK_FALSE(stays_custom());
}

TEST_CASE_FIXTURE(OnePage, "settings and secrets end with their span") {
  set(key, Setting::kLock);
  set(page, Setting::kLasting);
  const Range memory = block_around(page.start);
  deallocate(pointer_to(page.start));
  REQUIRE(page_heap.take_exactly(memory, true));
  page_heap.give(memory);  // Now it is dirty, and so the first to be used again.
  REQUIRE(address_of(allocate(kMiB)) == page.start);

  set(page, Setting::kProtection);
  note_undone(page, Setting::kProtection);
  CHECK_FALSE(stays_custom());
}

}  // namespace
}  // namespace gleaner::heap
