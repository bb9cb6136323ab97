// The collector's pure decisions: when to run, what to park, and what a mapping is.
#include <sstream>
#include <tuple>

#include "scanner/pacer.h"
#include "scanner/parking/plan.h"
#include "scanner/roots/memory_map.h"
#include "tests/unit/heap/test_heap.h"

extern "C" void* __libc_stack_end;

namespace gleaner::scanner {
namespace {

using heap::EmptyHeap;
using heap::State;

Config defaults() {
  Config config;
  load_config(config, nullptr, nullptr);
  return config;
}

// A program with a steady live heap and a steady leak, under the rules of collector.cpp.
struct Simulation {
  struct Hour {
    std::size_t peak = 0;
    int cycles = 0;
    Nanos held_back = 0;
  };

  Hour run_for_an_hour() {
    Hour hour;
    for (const Nanos end = now + 3600 * kSecond; now < end;) {
      const Pace pace = plan_pace(config, baseline, limit);
      const Nanos last_end = now;
      while (usage < pace.trigger && (usage < pace.grown || now - last_end < config.period)) {
        now += leak();
        if (now >= end) return hour;
      }
      const std::size_t at_start = usage;
      const std::size_t removed = can_remove ? usage - live : 0;
      const Nanos cycle_end = now + time_for(live, 500 * kMiB) + time_for(removed, 200 * kMiB);
      while (now < cycle_end) {
        now += leak();
        const Nanos wait = time_to_hold_back(pace, usage, kPiece);
        hour.held_back += wait;
        now += wait;
      }
      hour.peak = std::max(hour.peak, usage);
      ++hour.cycles;
      usage -= removed;
      baseline = {.usage = at_start - removed,
                  .live = live,
                  .runway = usage + removed - at_start,
                  .leaking = removed > pace.headroom / 8};
    }
    return hour;
  }

  Nanos leak() {
    usage += leak_per_second != 0 ? kPiece : 0;
    return leak_per_second != 0 ? time_for(kPiece, leak_per_second) : kSecond;
  }
  static Nanos time_for(std::size_t bytes, std::size_t per_second) {
    return static_cast<Nanos>(static_cast<double>(bytes) * kSecond / per_second);
  }

  static constexpr std::size_t kPiece = kMiB;

  std::size_t live = 0;
  std::size_t leak_per_second = 0;
  bool can_remove = true;
  std::optional<std::size_t> limit = std::nullopt;
  Config config = defaults();
  std::size_t usage = live;
  Baseline baseline{.usage = live, .live = live};
  Nanos now = 0;
};

TEST_CASE("a program that does not grow is never collected") {
  Simulation program{.live = 100 * kMiB};
  for (int hour = 0; hour < 24; ++hour) CHECK(program.run_for_an_hour().cycles == 0);
}

TEST_CASE("a steady leak levels off near twice the live heap, and nobody waits") {
  for (const std::size_t live : {16 * kMiB, 256 * kMiB, 4 * kGiB}) {
    for (const std::size_t rate : {10 * kKiB, kMiB, 20 * kMiB}) {
      INFO(live, " bytes live, leaking ", rate);
      Simulation program{.live = live, .leak_per_second = rate};
      for (int hours = 0; hours < 6; ++hours) {
        const Simulation::Hour hour = program.run_for_an_hour();
        CHECK(hour.cycles > 0);
        CHECK(hour.peak <= live * 5 / 2);
        CHECK(hour.held_back == 0);
      }
    }
  }
}

TEST_CASE("the period collects a slow leak long before it doubles the heap") {
  Simulation program{.live = kGiB, .leak_per_second = 200 * kKiB};
  const Simulation::Hour hour = program.run_for_an_hour();
  CHECK(hour.peak < kGiB + 32 * kMiB);
  CHECK(hour.cycles <= 30);
}

TEST_CASE("a program that leaks faster than the disk is held back, and levels off") {
  Simulation program{.live = 64 * kMiB, .leak_per_second = 2 * kGiB};
  program.run_for_an_hour();
  const Simulation::Hour second = program.run_for_an_hour();
  const Simulation::Hour third = program.run_for_an_hour();
  CHECK(third.held_back > 0);
  CHECK(third.peak <= second.peak * 21 / 20);
  CHECK(third.peak <= 8 * program.live);
}

TEST_CASE("cycles come soon enough to stay under a memory limit") {
  Simulation program{.live = 700 * kMiB, .leak_per_second = 20 * kMiB, .limit = kGiB};
  for (int hour = 0; hour < 6; ++hour) CHECK(program.run_for_an_hour().peak < kGiB);
}

TEST_CASE("live data that fills the limit is not collected without pause") {
  Simulation program{.live = kGiB, .leak_per_second = kMiB, .limit = kGiB};
  CHECK(program.run_for_an_hour().cycles < 100);
}

TEST_CASE("leaks that cannot be removed make cycles rarer, and hold nobody back") {
  Simulation program{.live = 64 * kMiB, .leak_per_second = kMiB, .can_remove = false};
  program.config.period = kForever;
  const Simulation::Hour first = program.run_for_an_hour();
  const Simulation::Hour second = program.run_for_an_hour();
  CHECK(second.cycles * 3 < first.cycles);
  CHECK(first.held_back + second.held_back == 0);
}

TEST_CASE("a leaker's cycle starts early, so that it ends at the goal") {
  const auto trigger = [](std::size_t runway, bool leaking) {
    const Baseline baseline{.usage = kGiB, .live = kGiB, .runway = runway, .leaking = leaking};
    const Pace pace = plan_pace(defaults(), baseline, {});
    return (kGiB + pace.headroom - pace.trigger) / kMiB;
  };
  CHECK(trigger(100 * kMiB, true) == 100);
  CHECK(trigger(4 * kGiB, true) == 511);
  CHECK(trigger(100 * kMiB, false) == 0);
}

TEST_CASE("leaks that wait to be parked use up the headroom, unless cycles are slow") {
  const auto headroom = [](std::size_t runway, bool parks) {
    const Baseline baseline{
        .usage = 1400 * kMiB, .live = 1000 * kMiB, .runway = runway, .parks = parks};
    return plan_pace(defaults(), baseline, {}).headroom / kMiB;
  };
  CHECK(headroom(0, false) == 1100);
  CHECK(headroom(0, true) == 700);
  CHECK(headroom(250 * kMiB, true) == 1000);
}

TEST_CASE("the quarantine holds half the least growth, and a sixteenth of the headroom") {
  Config config = defaults();
  const Baseline baseline{.usage = 1600 * kMiB, .live = 1600 * kMiB};
  CHECK(plan_pace(config, baseline, {}).quarantine == SIZE_MAX);
  config.quarantine = true;
  CHECK(plan_pace(config, {}, {}).quarantine == 8 * kMiB);
  CHECK(plan_pace(config, baseline, {}).quarantine == 108 * kMiB);
}

TEST_CASE("the quarantine of a program that frees fast grows, to twice the usual at most") {
  Config config = defaults();
  config.quarantine = true;
  const auto budget = [&](std::size_t freed_meanwhile) {
    const Baseline baseline{
        .usage = 1600 * kMiB, .live = 1600 * kMiB, .freed_meanwhile = freed_meanwhile};
    return plan_pace(config, baseline, {}).quarantine / kMiB;
  };
  CHECK(budget(10 * kMiB) == 108);
  CHECK(budget(40 * kMiB) == 160);
  CHECK(budget(kGiB) == 216);
}

TEST_CASE("whatever the settings, the levels are in order and a wait is short") {
  Random random(1);
  const auto any_size = [&] { return random.next() >> random.between(24, 63); };
  for (int round = 0; round < 20'000; ++round) {
    CAPTURE(round);
    Config config;
    if (!one_in(random, 4)) config.percent = any_magnitude(random, 100'001);
    config.min_growth = random.next() >> random.below(64);
    const Baseline baseline{any_size(), any_size(), any_size(), one_in(random, 2)};
    const Pace pace =
        plan_pace(config, baseline, one_in(random, 2) ? std::optional(any_size()) : std::nullopt);
    REQUIRE(baseline.usage < pace.grown);
    REQUIRE(pace.grown <= pace.trigger);
    REQUIRE(pace.trigger < pace.hold_back);
    REQUIRE(time_to_hold_back(pace, pace.hold_back - 1, any_size()) == 0);
    if (!baseline.leaking) continue;
    const Nanos wait = time_to_hold_back(pace, pace.hold_back + any_size(), any_size());
    REQUIRE((wait > 0 && wait <= kSecond));
  }
}

TEST_CASE("a little garbage is not worth a stop, but garbage enough to start a cycle is") {
  const Config config = defaults();
  for (const std::size_t live : {std::size_t{0}, 10 * kMiB, 10 * kGiB}) {
    CHECK_FALSE(is_worth_confirming(config, 100 * kKiB, live));
    CHECK(
        is_worth_confirming(config, plan_pace(config, {live, live}, std::nullopt).headroom, live));
  }
}

Ranges white_runs(const heap::Span& span, bool thorough) {
  Ranges runs;
  parking::for_each_white_run(span, span.census(), thorough, append_to(runs));
  return runs;
}

TEST_CASE_FIXTURE(EmptyHeap, "the plan parks every page of nothing but leaks, and none in use") {
  const Range memory = heap::page_heap.take({.units = 8});
  Random random(2);
  for (int round = 0; round < 1500; ++round) {
    CAPTURE(round);
    heap::LooseSpan loose(1 + round % heap::kLastSmallClass, memory.start);
    const heap::Span& span = loose.span;
    for (std::size_t slot = 0; slot < span.slots;) {
      const State state = one_in(random, 2) ? State::kLeaked : pick(random, heap::kSlotStates);
      const std::size_t end = slot + 1 + any_magnitude(random, span.slots - slot);
      while (slot < end) loose.states[slot++].set(state);
    }
    heap::PageSet& barred = one_in(random, 2) ? heap::parked_pages : heap::custom_pages;
    REQUIRE(barred.add(Range::sized(memory.start + random.below(memory.size()), 1)));

    const Ranges runs = white_runs(span, one_in(random, 2));

    const auto is_planned = [&](Address page) {
      return std::ranges::any_of(runs, [&](Range run) { return run.contains(page); });
    };
    REQUIRE(runs == runs_where(span.memory(), kPageSize, is_planned));
    for (Address page = span.start; page < span.memory().end; page += kPageSize) {
      const Range slots = span.slots_in(Range::sized(page, kPageSize));
      std::size_t dead = 0;
      std::size_t free = 0;
      for (std::size_t slot = slots.start; slot < slots.end; ++slot) {
        const State state = loose.states[slot].get();
        dead += state == State::kLeaked || state == State::kParked;
        free += state == State::kFree || state == State::kReclaimed;
      }
      if (dead + free < slots.size() || barred.contains(page)) {
        REQUIRE_FALSE(is_planned(page));
      } else if (dead > 0 && free == 0) {
        REQUIRE(is_planned(page));
      }
    }
    barred.remove(memory);
  }
  heap::page_heap.give(memory);
}

TEST_CASE_FIXTURE(EmptyHeap, "free slots are parked only from a span that is given up") {
  const Range memory = heap::page_heap.take({.units = 1});
  heap::LooseSpan loose(heap::size_class_of(kPageSize), memory.start);
  const auto pages = [&](std::size_t count) {
    return Ranges{Range::sized(memory.start, count * kPageSize)};
  };
  loose.span.change({0, 2}, State::kFree, State::kLeaked);
  CHECK(white_runs(loose.span, false) == pages(2));
  CHECK(white_runs(loose.span, true) == pages(16));
  loose.states[15].set(State::kOld);
  CHECK(white_runs(loose.span, true) == pages(2));
  loose.span.change({0, 12}, State::kFree, State::kLeaked);
  CHECK(white_runs(loose.span, false) == pages(15));
  heap::page_heap.give(memory);
}

TEST_CASE("the fewer mappings remain, the longer a parked run must be") {
  for (const std::size_t budget : {1, 7, 1000}) {
    CHECK(parking::shortest_run(0, budget) == kPageSize);
    for (std::size_t used = 1; used < budget; ++used) {
      REQUIRE(parking::shortest_run(used, budget) >= parking::shortest_run(used - 1, budget));
      REQUIRE(parking::shortest_run(used, budget) <= 16 * kMiB);
    }
    CHECK(parking::shortest_run(budget, budget) == SIZE_MAX);
  }
  CHECK(parking::shortest_run(0, 0) == SIZE_MAX);
}

TEST_CASE("a line of the memory map is read back as written, and a damaged one does no harm") {
  struct Name {
    std::string_view text;
    bool holds_no_pointers = false;
    bool asynchronous_io = false;
  };
  constexpr std::array<Name, 10> kNames{{{""},
                                         {"[heap]"},
                                         {"[stack]"},
                                         {"/opt/my [stack] (deleted)"},
                                         {"/dev/zero (deleted)"},
                                         {"/dev/shm/table"},
                                         {"/[aio] (deleted)", false, true},
                                         {"anon_inode:[io_uring]", true, true},
                                         {"/dev/dri/card0", true},
                                         {"[vvar]", true}}};
  const auto facts = [](const roots::Mapping& of) {
    return std::tuple(of.memory, of.readable, of.writable, of.shared, of.of_file, of.main_stack,
                      of.holds_no_pointers, of.asynchronous_io);
  };
  const GuardedPages pages(1);
  Random random(3);
  for (int round = 0; round < 10'000; ++round) {
    const Name name = pick(random, kNames);
    roots::Mapping written;
    written.memory = Range::sized(random.next() >> random.below(40) & ~Address{0x1fff}, kPageSize);
    written.readable = one_in(random, 2);
    written.writable = one_in(random, 2);
    written.shared = written.writable && one_in(random, 2);
    written.of_file = one_in(random, 2);
    written.main_stack = name.text == "[stack]";
    written.holds_no_pointers = name.holds_no_pointers;
    written.asynchronous_io = name.asynchronous_io;
    std::ostringstream line;
    line << std::hex << written.memory.start << '-' << written.memory.end << ' '
         << "-r"[written.readable] << "-w"[written.writable] << '-' << "ps"[written.shared]
         << " 0001f000 fe:01 " << (written.of_file ? "1048602" : "0") << "    " << name.text;
    CAPTURE(line.str());
    const auto read = roots::parse_mapping(pages.at_the_edge(line.str()));
    REQUIRE((read && facts(*read) == facts(written)));

    const std::string damaged = mutated(random, line.str()).substr(0, random.below(120));
    const auto mapping = roots::parse_mapping(pages.at_the_edge(damaged));
    REQUIRE_MESSAGE((!mapping || !mapping->memory.empty()), damaged);
  }
}

TEST_CASE("the main stack is known even where the kernel does not name it") {
  const Address top = align_down(address_of(__libc_stack_end), kPageSize) + kPageSize;
  std::ostringstream line;
  line << std::hex << top - kPageSize << '-' << top << " rw-p 00000000 00:00 0";
  CHECK(roots::parse_mapping(line.str()).value_or(roots::Mapping{}).main_stack);
}

TEST_CASE("a shared file that is only read holds no pointers, unless it is shared memory") {
  const auto is_skipped = [](const std::string& name) {
    const auto mapping = roots::parse_mapping("1000-2000 r--s 00000000 00:01 7 " + name);
    return mapping && mapping->holds_no_pointers;
  };
  CHECK(is_skipped("/usr/lib/locale/locale-archive"));
  CHECK_FALSE(is_skipped("/memfd:jit (deleted)"));
  CHECK_FALSE(is_skipped("/SYSV00000000 (deleted)"));
}

}  // namespace
}  // namespace gleaner::scanner
