// What the allocator is made of: size classes, spans, page sets and the page heap.
#include <thread>

#include "tests/unit/heap/test_heap.h"

namespace gleaner::heap {
namespace {

TEST_CASE("every size gets the smallest class that holds it") {
  SizeClass smallest = 1;
  for (std::size_t bytes = 0; bytes <= kMaxSmallSize; ++bytes) {
    if (bytes > kShapes[smallest].size) ++smallest;
    REQUIRE_MESSAGE(size_class_of(bytes) == smallest, bytes);
  }
  CHECK(tiny_class_of(kMaxTinySize + 1) == size_class_of(kMaxTinySize + 1));
  CHECK(size_class_of(kMaxSmallSize + 1) == kLargeClass);
  CHECK(size_class_of(SIZE_MAX) == kLargeClass);
}

TEST_CASE("every class is aligned, wastes little, and has a state for each byte of its span") {
  for (SizeClass size_class = 1; size_class <= kLastSmallClass; ++size_class) {
    CAPTURE(size_class);
    const ClassShape shape = kShapes[size_class];
    const std::size_t below = kShapes[size_class - 1].size;
    const std::size_t bytes = shape.units * kUnitSize;
    CHECK(shape.size % kMinAlignment == 0);
    CHECK(shape.size > below);
    CHECK(shape.size - below <= std::max(kMinAlignment, below / 4));
    CHECK(shape.slots == bytes / shape.size);
    CHECK(bytes % shape.size <= bytes / 16);
    CHECK((bytes - 1) / shape.size < Span::state_count(size_class));
    CHECK(Span::state_count(size_class) <= kMaxSlots);
  }
}

TEST_CASE("every divider is right at every offset of its span") {
  for (std::uint32_t index = 0; index < kDividers.size(); ++index) {
    CAPTURE(index);
    const SizeClass size_class = BinId(index).size_class();
    // What is no small class has one slot and no exact offset, which sends `free` the slow way.
    const bool small = size_class >= 1 && size_class <= kLastSmallClass;
    const std::uint32_t size = small ? kShapes[size_class].size : UINT32_MAX;
    const std::uint32_t bytes = (small ? kShapes[size_class].units : 1) * kUnitSize;
    std::size_t wrong = 0;
    for (std::uint32_t offset = 0; offset < bytes; ++offset) {
      const auto [slot, exact] = kDividers[index].divide(offset);
      wrong += slot != offset / size || exact != (small && offset % size == 0);
    }
    CHECK(wrong == 0);
  }
}

// Some of the states only, so that the all-free and the nothing-dead cases come up.
std::vector<State> fill_at_random(Random& random, const Span& span) {
  std::vector<State> palette(random.between(1, 8));
  for (State& state : palette) state = pick(random, kSlotStates);
  std::vector<State> states(span.slots);
  for (std::size_t slot = 0; slot < span.slots; ++slot) {
    span.states()[slot].set(states[slot] = pick(random, palette));
  }
  return states;
}

TEST_CASE("a census counts what a plain loop counts") {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    CAPTURE(round);
    const LooseSpan loose(1 + round % kLastSmallClass);
    const std::vector<State> states = fill_at_random(random, loose.span);
    const auto count = [&](State state) { return std::count(states.begin(), states.end(), state); };
    const Census census = loose.span.census();
    REQUIRE(census.free == count(State::kFree) + count(State::kReclaimed));
    REQUIRE(census.leaked == count(State::kLeaked));
    REQUIRE(census.parked == count(State::kParked));
    REQUIRE(census.in_use == count(State::kCached) + count(State::kNew) + count(State::kOld));
  }
}

TEST_CASE("changing a span's slots does what a plain loop does") {
  Random random(2);
  for (int round = 0; round < 3000; ++round) {
    CAPTURE(round);
    const LooseSpan loose(1 + round % kLastSmallClass);
    const Span& span = loose.span;
    std::vector<State> states = fill_at_random(random, span);
    states.resize(span.groups() * kWordBits, State::kAbsent);
    const State from = states[random.below(span.slots)];
    const State to = pick(random, kSlotStates);
    const auto change_one = [&](std::size_t slot) {
      return states[slot] == from && (states[slot] = to, true);
    };

    const std::size_t group = random.below(span.groups());
    const std::uint64_t chosen = random.next() >> (one_in(random, 2) ? random.below(64) : 0);
    std::uint64_t matching = 0;
    std::uint64_t changed = 0;
    for (std::size_t slot = group * kWordBits; slot < (group + 1) * kWordBits; ++slot) {
      if (states[slot] == from) matching |= bit(slot);
      if ((chosen & bit(slot)) != 0 && change_one(slot)) changed |= bit(slot);
    }
    REQUIRE(span.slots_that_are(group, from) == matching);
    REQUIRE(span.change(group, chosen, from, to) == changed);

    const std::size_t first = random.below(span.slots);
    const Range run{first, random.between(first, span.slots)};
    for (std::size_t slot = run.start; slot < run.end; ++slot) change_one(slot);
    span.change(run, from, to);
    REQUIRE(std::memcmp(span.states(), states.data(), states.size()) == 0);
  }
}

TEST_CASE("changing some slots loses no store to their neighbours") {
  LooseSpan loose(1);
  std::atomic<bool> done = false;
  std::thread changer([&] {
    while (!done) {
      loose.span.change(0, ~bit(3), State::kFree, State::kOld);
      loose.span.change(0, ~bit(3), State::kOld, State::kFree);
    }
  });
  std::size_t lost = 0;
  State last = State::kFree;
  for (std::size_t store = 0; store < 2'000'000; ++store) {
    lost += loose.states[3].get() != last;
    loose.states[3].set(last = kSlotStates[store % kSlotStates.size()]);
  }
  done = true;
  changer.join();
  CHECK(lost == 0);
}

TEST_CASE("a span names exactly the slots that a range touches") {
  Random random(3);
  for (int round = 0; round < 3000; ++round) {
    const LooseSpan loose(1 + round % kLastSmallClass, kGiB);
    const Span& span = loose.span;
    const Range part = Range::sized(kGiB - 100 + random.below(span.memory().size() + 200),
                                    any_magnitude(random, 2 * kUnitSize));
    const Ranges touched = runs_where({0, span.slots}, 1, [&](std::size_t slot) {
      return !Range::sized(kGiB + slot * span.slot_size, span.slot_size).within(part).empty();
    });
    REQUIRE_MESSAGE(span.slots_in(part) == (touched.empty() ? Range{} : touched[0]), round);
  }
}

TEST_CASE_FIXTURE(EmptyHeap, "a page set agrees with one flag for each page") {
  deallocate(allocate(1));  // The heap has no address until it is used.
  const Range whole = Pages::memory({0, 300});
  static constinit PageSet set;
  CHECK_FALSE(set.overlaps(whole));
  std::vector<bool> flags(300);
  const auto flagged = [&](Address page) -> bool { return flags[Pages::index(page)]; };
  Random random(4);
  const auto any_range = [&] {
    const Address start = whole.start + random.below(whole.size());
    return Range::sized(start, 1 + any_magnitude(random, whole.size())).within(whole);
  };
  for (int round = 0; round < 2000; ++round) {
    CAPTURE(round);
    const Range changed = any_range();
    const bool adding = one_in(random, 2);
    if (adding) REQUIRE(set.add(changed));
    if (!adding) set.remove(changed);
    for_each_piece(changed.widened_to(kPageSize), kPageSize,
                   [&](Range page) { flags[Pages::index(page.start)] = adding; });

    const Range asked = any_range();
    const Range pages = asked.widened_to(kPageSize);
    Ranges members;
    Ranges gaps;
    set.for_each_member(asked, append_to(members));
    set.for_each_gap(asked, append_to(gaps));
    REQUIRE(members == runs_where(pages, kPageSize, flagged));
    REQUIRE(gaps == runs_where(pages, kPageSize, [&](Address page) { return !flagged(page); }));
    REQUIRE(set.overlaps(asked) == !members.empty());
    REQUIRE(set.contains(asked.start) == flagged(asked.start));
  }
  set.clear();
  CHECK_FALSE(set.overlaps(whole));
}

TEST_CASE_FIXTURE(EmptyHeap, "the page heap lends each unit once, aligned and zeroed as asked") {
  Random random(5);
  Ranges lent;
  std::vector<bool> is_lent(4 * kGiB / kUnitSize);
  // Each unit's first byte stands for it.
  const auto borrow = [&](Range memory, bool zeroed) {
    for (Address unit = memory.start; unit < memory.end; unit += kUnitSize) {
      REQUIRE_FALSE(is_lent.at(Units::index(unit)));
      is_lent[Units::index(unit)] = true;
      if (zeroed) REQUIRE(*pointer_to<char>(unit) == 0);
      *pointer_to<char>(unit) = 1;
    }
    lent.push_back(memory);
  };
  const auto give_back = [&] {
    std::swap(lent[random.below(lent.size())], lent.back());
    for (Address unit = lent.back().start; unit < lent.back().end; unit += kUnitSize) {
      REQUIRE(*pointer_to<char>(unit) == 1);
      is_lent[Units::index(unit)] = false;
    }
    page_heap.give(lent.back());
    lent.pop_back();
  };
  for (int round = 0; round < 1500; ++round) {
    CAPTURE(round);
    const std::size_t units = 1 + any_magnitude(random, one_in(random, 10) ? 150 : 8);
    const bool zeroed = one_in(random, 4);
    if (lent.size() > random.below(60)) {
      give_back();
    } else if (!lent.empty() && one_in(random, 4)) {
      const Range next = Range::sized(pick(random, lent).end, units * kUnitSize);
      if (page_heap.take_exactly(next, zeroed)) borrow(next, zeroed);
    } else {
      const std::size_t alignment = kUnitSize << any_magnitude(random, 8);
      const Range memory =
          page_heap.take({.units = units, .alignment = alignment, .zeroed = zeroed});
      REQUIRE(memory.size() == units * kUnitSize);
      REQUIRE(memory.start % alignment == 0);
      REQUIRE(memory.start != heap_range().start);
      borrow(memory, zeroed);
    }
    if (one_in(random, 100)) page_heap.release_down_to(random.below(4 * kMiB));

    Ranges active;
    page_heap.for_each_active_run(append_to(active));
    REQUIRE(active == runs_where(heap_range(), kUnitSize, [&](Address unit) -> bool {
              return is_lent[Units::index(unit)];
            }));
  }
  while (!lent.empty()) give_back();
}

TEST_CASE_FIXTURE(EmptyHeap, "free memory is reused first, and released once it goes unneeded") {
  page_heap.release_down_to(0);
  const Range memory = page_heap.take({.units = 8});
  std::memset(pointer_to(memory.start), 1, memory.size());
  page_heap.give(memory);
  CHECK(page_heap.take({.units = 8}) == memory);
  CHECK_FALSE(page_heap.take_exactly(memory, false));
  page_heap.give(memory);

  page_heap.release_unused();
  CHECK(page_heap.dirty_bytes() == memory.size());
  page_heap.release_unused();
  CHECK(page_heap.dirty_bytes() == 0);
  std::vector<unsigned char> resident(memory.size() / kPageSize);
  REQUIRE(mincore(pointer_to(memory.start), memory.size(), resident.data()) == 0);
  CHECK(std::count(resident.begin(), resident.end(), 0) == resident.size());
}

TEST_CASE_FIXTURE(EmptyHeap, "a program's protection ends with its block [free-is-plain]") {
  const Range memory = page_heap.take({.units = 2});
  std::memset(pointer_to(memory.start), 1, memory.size());
  const Range page = Range::sized(memory.start + kUnitSize, kPageSize);
  REQUIRE(os::protect(page, PROT_NONE));
  REQUIRE(custom_pages.add(page));

  page_heap.give(memory);

  CHECK_FALSE(custom_pages.overlaps(memory));
  REQUIRE(page_heap.take_exactly(memory, true));
  CHECK(is_filled_with(memory, 0));
  std::memset(pointer_to(page.start), 1, page.size());
  page_heap.give(memory);
}

TEST_CASE_FIXTURE(EmptyHeap, "the heap grows around a mapping that is in its way") {
  deallocate(allocate(1));
  const Range foreign = Range::sized(heap_range().end + kPageSize, kPageSize);
  REQUIRE(os::map_new(foreign) == 0);
  std::memset(pointer_to(foreign.start), 9, foreign.size());

  const Range memory = page_heap.take({.units = heap_range().size() / kUnitSize});

  CHECK(memory.start >= foreign.end);
  CHECK(is_filled_with(foreign, 9));
  page_heap.for_each_extent([&](Range extent) { CHECK(extent.within(foreign).empty()); });
  CHECK_FALSE(page_heap.take_exactly(foreign.widened_to(kUnitSize), false));
  page_heap.give(memory);
  page_heap.release_down_to(0);
}

}  // namespace
}  // namespace gleaner::heap
