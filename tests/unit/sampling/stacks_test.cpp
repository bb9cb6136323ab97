// Walking stacks, with glibc's backtrace as the plain twin, and storing them.
#include <execinfo.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "lib/sampling/misuse.h"
#include "lib/sampling/private_library.h"
#include "lib/sampling/unwinder.h"
#include "tests/unit/support.h"

namespace gleaner::sampling {
namespace {

using Frames = std::vector<Frame>;

void exclusively(FunctionRef<void(const Exclusive&)> work) { REQUIRE(run_exclusively(work)); }

[[gnu::noinline]] void compare_with_backtrace() {
  std::array<void*, kMostFrames> addresses{};
  const int depth = backtrace(addresses.data(), addresses.size());
  Frames expected(depth);
  Frames walked;
  walked.reserve(kMostFrames);
  std::string_view problem;
  exclusively([&](const Exclusive& exclusive) {
    problem = load_unwinder(exclusive);
    CheckedMemory memory;
    for (int index = 0; index < depth; ++index) {
      const Address at = address_of(addresses[index]);
      const Placement place = locate(exclusive, at, memory).value_or(Placement{});
      expected[index] = Frame(place.module, at - place.bias);
    }
    std::ranges::copy(walk_stack(exclusive, {}), std::back_inserter(walked));
  });
  REQUIRE(problem.empty());
  // The two begin at different places, and meet in this function's caller.
  const auto caller = std::ranges::find(addresses, __builtin_return_address(0)) - addresses.begin();
  const auto start = std::ranges::find(walked, expected.at(caller));
  CHECK(Frames(start, walked.end()) == Frames(expected.begin() + caller, expected.end()));
}

TEST_CASE("a stack is walked as glibc walks it") {
  compare_with_backtrace();
  std::thread(compare_with_backtrace).join();
  std::array<int, 2> numbers{};
  std::qsort(numbers.data(), numbers.size(), sizeof(int), [](const void*, const void*) {
    compare_with_backtrace();
    return 0;
  });
}

TEST_CASE("damaged unwind tables give a rule or none, and no crash") {
  Random random(1);
  const GuardedPages pages(1);
  exclusively([](const Exclusive& exclusive) { load_unwinder(exclusive); });
  constexpr std::uint8_t kReturn = cpu::kDwarfReturnAddress;
  constexpr std::uint8_t kStack = cpu::kDwarfNumbers.stack;
  constexpr std::uint8_t kBase = cpu::kDwarfNumbers.base;
  // For 256 bytes of code at the page's start, with a frame of 32 bytes.
  // clang-format off
  constexpr auto kTables = std::to_array<std::uint8_t>({
      1, 0x1b, 3, 0x3b, 16, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 44, 0, 0, 0,                    // Index.
      20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, kReturn, 1, 0x1b,               // CIE.
      12, kStack, 8, 0x80 | kReturn, 1, 0, 0,
      20, 0, 0, 0, 28, 0, 0, 0, 0xcc, 0xff, 0xff, 0xff, 0, 1, 0, 0, 0, 0x41, 14, 32, 0x80 | kBase, 2, 0, 0});
  // clang-format on
  const Address start = pages.memory().start;
  const auto learn = [&](int damaged_bytes) {
    auto* bytes = pointer_to<std::uint8_t>(start);
    std::ranges::copy(kTables, bytes);
    while (damaged_bytes-- > 0) bytes[random.below(kTables.size())] = random.below(256);
    FrameRule rule{};
    exclusively(
        [&](const Exclusive& exclusive) { rule = learn_rule(exclusive, start + 9, start); });
    return rule;
  };
  for (int turn = 0; turn < 20'000; ++turn) learn(1 + turn % 4);
  const FrameRule whole = learn(0);
  CHECK(whole.kind == FrameRule::Kind::kCall);
  CHECK(int{whole.stack.offset} == 32);
}

TEST_CASE("only a shared object is loaded") {
  for (const char* path : {"/no/such/file", "/dev/null", "/etc/passwd", "/"}) {
    CHECK_FALSE(load_privately(path, nullptr));
  }
}

StackId intern_numbered(Address number) {
  StackId stack{};
  exclusively([&](const Exclusive& exclusive) {
    stack = intern(exclusive, std::array{Frame(number), Frame(0x1234)});
  });
  return stack;
}

TEST_CASE("stacks that nobody holds make way for others") {
  const StackId kept = intern_numbered(1);
  const std::size_t limit = stack_id_limit();
  for (Address number = 2; number < 20'000; ++number) release(intern_numbered(number));
  CHECK(stack_id_limit() < limit + 2000);
  CHECK(describe(kept).view() == "0x1 < 0x1234");
  CHECK(intern_numbered(1) == kept);
}

TEST_CASE("misuse is counted by kind and stack, in bounded room") {
  forget_misuse();
  const StackId stack = intern_numbered(1);
  CHECK(record_misuse(MisuseKind::kDoubleFree, 8, stack) == 1);
  CHECK(record_misuse(MisuseKind::kDoubleFree, 8, stack) == 2);
  CHECK(record_misuse(MisuseKind::kInvalidFree, 0, stack) == 1);
  for (Address number = 2; number < 1002; ++number) {
    const StackId other = intern_numbered(number);
    record_misuse(MisuseKind::kWriteAfterFree, 16, other);
    release(other);
  }
  std::size_t entries = 0;
  std::size_t count = 0;
  for_each_misuse([&](const Misuse& misuse) {
    ++entries;
    count += misuse.count;
  });
  CHECK(entries == kMostMisuseStacks + 1);
  CHECK(count == 1003);
}

}  // namespace
}  // namespace gleaner::sampling
