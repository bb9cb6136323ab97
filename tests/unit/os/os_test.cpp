// The pointer filters, the line reader and the seccomp interpreter, each against a twin.
#include <sys/mman.h>
#include <sys/prctl.h>

#include <sstream>
#include <thread>

#include "lib/os/file.h"
#include "lib/os/page_scan.h"
#include "lib/os/pointer_filter.h"
#include "lib/os/seccomp.h"
#include "tests/unit/support.h"

namespace gleaner {
namespace {

// Its addresses have three values of the upper bits, the last of them after a carry.
constexpr Range kTargets{0x4cfe'1234'0000, 0x4d00'0040'0000};

bool shares_upper_bytes(Address pointer, Range targets) {
  return pointer >> 32 >= targets.start >> 32 && pointer >> 32 <= (targets.end - 1) >> 32;
}

std::vector<Address> filter_plainly(Range memory, Range targets) {
  std::vector<Address> found;
  for (Address at = memory.start; at + cpu::kPointerBytes <= memory.end; ++at) {
    Address pointer = 0;
    std::memcpy(&pointer, pointer_to(at), cpu::kPointerBytes);
    pointer &= cpu::kAddressMask;
    if (shares_upper_bytes(pointer, targets)) found.push_back(pointer);
  }
  return found;
}

// One line at a time, so that the carry has to lead from call to call.
cpu::Filtered filter_by_lines(cpu::PointerFilter filter, Range memory, const cpu::Targets& targets,
                              Address* found) {
  cpu::Filtered all{found, false, false};
  if (memory.empty()) return all;
  const cpu::Lines lines(memory);
  std::uint64_t carry = 1;
  for (std::size_t index = 0; index < lines.count(); ++index) {
    const std::array<cpu::Line, 1 + cpu::kFetchAhead> batch{lines[index]};
    const cpu::Filtered one = filter({batch.data(), 1}, targets, carry, all.end);
    all = {one.end, all.saw_half || one.saw_half, all.saw_odd || one.saw_odd};
  }
  return all;
}

// Returns how many pointers there were.
std::size_t compare_filters(Range memory, Range targets = kTargets) {
  std::vector<Address> expected = filter_plainly(memory, targets);
  std::sort(expected.begin(), expected.end());
  int rank = 0;
  for (const cpu::PointerFilter filter : cpu::pointer_filters()) {
    std::vector<Address> found(memory.size() + 8);
    found.resize(filter_by_lines(filter, memory, {targets}, found.data()).end - found.data());
    // It may let more through where the targets' sixth byte varies.
    std::erase_if(found, [&](Address pointer) {
      return targets.start >> 40 != targets.end >> 40 && !shares_upper_bytes(pointer, targets);
    });
    std::sort(found.begin(), found.end());
    REQUIRE_MESSAGE(found == expected, "filter ", rank, ", ", memory.size(), " bytes from offset ",
                    memory.start % kPageSize);
    ++rank;
  }
  return expected.size();
}

// Hits with and without a tag, and near misses on both sides.
void fill_with_near_pointers(Random& random, Range memory) {
  constexpr std::string_view kBytes{"\x4c\x4d\xcc\xcd\xfd\xfe\xff\x00\x01", 9};
  for (Address at = memory.start; at < memory.end; ++at) {
    *pointer_to<char>(at) =
        one_in(random, 8) ? static_cast<char>(random.next()) : pick(random, kBytes);
  }
}

TEST_CASE("every filter finds what a plain loop finds, at all offsets and page edges") {
  const GuardedPages pages(2);
  const Range whole = pages.memory();
  Random random(1);
  fill_with_near_pointers(random, whole);
  CHECK(compare_filters(whole) > 100);
  CHECK(compare_filters(whole, {0x4cfd'0000'0000, 0x4cfe'0040'0000}) > 100);
  for (std::size_t offset = 0; offset < 80; ++offset) {
    for (std::size_t size = 0; size < 150; ++size) {
      compare_filters(Range::sized(whole.start + offset, size));
      compare_filters(Range::sized(whole.start + kPageSize - offset, size));
      compare_filters(Range::sized(whole.end - offset - size, size));
    }
  }
}

TEST_CASE("every filter finds a lone tagged pointer at any offset, but only if it is whole") {
  const GuardedPages pages(1);
  const Range memory{pages.memory().end - 200, pages.memory().end};
  const Address tagged = kTargets.start | ~cpu::kAddressMask;
  for (Address at = memory.start; at + cpu::kPointerBytes <= memory.end; ++at) {
    std::memset(pointer_to(memory.start), 0, memory.size());
    std::memcpy(pointer_to(at), &tagged, std::min(sizeof tagged, memory.end - at));
    CHECK(compare_filters(memory) == 1);
    CHECK(compare_filters({at + 1, memory.end}) == 0);
    CHECK(compare_filters({memory.start, at + cpu::kPointerBytes - 1}) == 0);
  }
}

TEST_CASE("every filter notices the upper half of a word in a window, and not the lower") {
  const GuardedPages pages(1);
  const std::span words(pointer_to<std::uint64_t>(pages.memory().start), 16);
  const cpu::Targets targets{kTargets, {{{100, 2}, {0x8000'0000, 0}, {0xffff'fff0, 9}}}};
  const Range memory = Range::sized(pages.memory().start, words.size_bytes());
  std::vector<Address> found(128 + 8);
  for (const cpu::PointerFilter filter : cpu::pointer_filters()) {
    for (std::uint64_t& word : words) {
      for (const cpu::Window window : targets.halves) {
        const std::uint64_t last = window.lowest + window.width;
        const auto sees = [&](std::uint64_t value) {
          word = value;
          return filter_by_lines(filter, memory, targets, found.data()).saw_half;
        };
        CHECK((sees(std::uint64_t{window.lowest} << 32) && sees(last << 32)));
        CHECK_FALSE((sees((window.lowest - 1UL) << 32) || sees((last + 1) << 32) || sees(last)));
      }
    }
  }
}

TEST_CASE("every filter copes with a pointer at every byte") {
  const GuardedPages pages(1);
  std::memset(pointer_to(pages.memory().start), 0x4d, kPageSize);
  CHECK(compare_filters(pages.memory(), Range::sized(0x4d4d'0000'0000, kGiB)) == kPageSize - 5);
}

TEST_CASE("a window on the pagemap gives each page's own entry, with one read for many") {
  constexpr std::size_t kPages = 2 * os::PagemapWindow::kPages + 7;
  const Range area =
      Range::sized(address_of(mmap(nullptr, kPages * kPageSize, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                   kPages * kPageSize);
  madvise(pointer_to(area.start), area.size(), MADV_NOHUGEPAGE);
  for (std::size_t page = 0; page < kPages; page += 5)
    pointer_to<char>(area.start)[page * kPageSize] = 1;

  const os::OpenFile pagemap("/proc/self/pagemap");
  os::PagemapWindow window;
  std::size_t reads = 0;
  for (std::size_t page = 0; page + 3 <= kPages; page += 3) {
    const Range pages = Range::sized(area.start + page * kPageSize, 3 * kPageSize);
    std::array<std::uint64_t, 3> entries{};
    if (!window.read(os::File(), pages, entries.data())) {
      REQUIRE(window.read(pagemap, pages, entries.data()));
      ++reads;
    }
    for (std::size_t at = 0; at < 3; ++at)
      CHECK((entries[at] >> 62 != 0) == ((page + at) % 5 == 0));
  }
  CHECK(reads == 3);
  munmap(pointer_to(area.start), area.size());
}

TEST_CASE("a guard that is only a mark in the page tables is no page in use") {
  constexpr int kInstallGuard = 102;
  constexpr std::uint64_t kListedAsGuard = std::uint64_t{1} << 58;
  const GuardedPages pages(2);
  const Range guard = Range::sized(pages.memory().start, kPageSize);
  const os::OpenFile pagemap("/proc/self/pagemap");
  std::uint64_t entry = 0;
  *pointer_to<char>(guard.end) = 1;
  if (!os::advise(guard, kInstallGuard) || !os::PagemapWindow().read(pagemap, guard, &entry) ||
      (entry & kListedAsGuard) == 0) {
    MESSAGE("not tried: it needs Linux 6.15");
    return;
  }

  Ranges used;
  CHECK(os::for_each_touched(pagemap, pages.memory(), false, append_to(used)));
  CHECK(used == Ranges{{guard.end, pages.memory().end}});
}

TEST_CASE("any file is read line by line, and only a very long line is cut") {
  constexpr std::size_t kBuffer = 2 * kPageSize;
  Random random(2);
  for (int round = 0; round < 200; ++round) {
    CAPTURE(round);
    std::string text;
    for (auto lines = random.below(12); lines > 0; --lines) {
      const std::size_t size = one_in(random, 4) ? kBuffer * random.between(1, 2) - random.below(3)
                                                 : any_magnitude(random, 3 * kBuffer);
      for (std::size_t at = 0; at < size; ++at) text += static_cast<char>(random.next() & 0xf5);
      if (lines > 1 || one_in(random, 2)) text += '\n';
    }
    std::vector<std::string> expected;
    std::istringstream stream(text);
    for (std::string line; getline(stream, line);) expected.push_back(line.substr(0, kBuffer));

    os::File file(memfd_create("lines", 0));
    REQUIRE(file.write_all(text) == 0);
    std::vector<std::string> found;
    CHECK(file.for_each_line([&](std::string_view line) { found.emplace_back(line); }));
    file.close();
    REQUIRE(found == expected);
  }
}

TEST_CASE("a file that cannot be read says so, and gives no lines") {
  int lines = 0;
  CHECK_FALSE(os::File().for_each_line([&](std::string_view) { ++lines; }));
  CHECK_FALSE(os::OpenFile("/").for_each_line([&](std::string_view) { ++lines; }));
  CHECK(lines == 0);
}

using Program = std::vector<sock_filter>;

sock_filter step(unsigned code, std::uint32_t k = 0, std::uint8_t yes = 0, std::uint8_t no = 0) {
  return {static_cast<std::uint16_t>(code), yes, no, k};
}

// It jumps over at most `room` steps, and uses four cells.
sock_filter any_step(Random& random, std::uint32_t room) {
  constexpr std::array kSums{BPF_ADD, BPF_SUB, BPF_MUL, BPF_AND, BPF_OR, BPF_XOR, BPF_LSH, BPF_RSH};
  constexpr std::array kTests{BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
  const unsigned source = one_in(random, 2) ? BPF_K : BPF_X;
  const unsigned load = one_in(random, 2) ? BPF_LD : BPF_LDX;
  const std::uint32_t small = any_magnitude(random, 32);
  const std::uint8_t yes = random.below(std::min(room, 3U) + 1);
  const std::uint8_t no = random.below(std::min(room, 3U) + 1);
  const sock_filter sum = step(BPF_ALU | pick(random, kSums) | source, small);
  const sock_filter test = step(BPF_JMP | pick(random, kTests) | source, small, yes, no);
  const std::array others{step(BPF_LD | BPF_ABS, offsetof(seccomp_data, args) + small % 12 * 4),
                          step(load | BPF_IMM, random.next()),
                          step(load | BPF_MEM, small % 4),
                          step(load | BPF_LEN),
                          step(BPF_ST, small % 4),
                          step(BPF_STX, small % 4),
                          step(BPF_ALU | BPF_DIV, small + 1),
                          step(BPF_ALU | BPF_NEG),
                          step(BPF_JMP | BPF_JA, yes),
                          step(BPF_MISC | BPF_TAX),
                          step(BPF_MISC | BPF_TXA)};
  return pick(random, std::array{sum, test, pick(random, others), pick(random, others)});
}

// Allows everything but getppid, which fails with a digest of the registers and the cells.
Program any_program(Random& random) {
  Program program{step(BPF_LD | BPF_ABS, offsetof(seccomp_data, nr)),
                  step(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0), step(BPF_RET, SECCOMP_RET_ALLOW)};
  for (std::uint32_t cell = 0; cell < 4; ++cell) {
    program.insert(program.end(), {step(BPF_LD | BPF_ABS, offsetof(seccomp_data, args) + cell * 8),
                                   step(BPF_ST, cell), step(BPF_MISC | BPF_TAX)});
  }
  for (std::uint32_t room = 24; room-- > 0;) program.push_back(any_step(random, room));
  for (std::uint32_t cell = 0; cell <= 4; ++cell) {
    program.insert(program.end(),
                   {step(BPF_ALU | BPF_XOR | BPF_X), step(BPF_ALU | BPF_MUL, 0x9e3779b1),
                    step(BPF_LDX | BPF_MEM, cell % 4)});
  }
  program.insert(program.end(), {step(BPF_ALU | BPF_RSH, 20),
                                 step(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO), step(BPF_RET | BPF_A)});
  return program;
}

// For the calling thread only. Returns 0 or a negated error.
long install(Program program) {
  const sock_fprog header{static_cast<std::uint16_t>(program.size()), program.data()};
  os::call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1);
  return os::call(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &header);
}

TEST_CASE("a random seccomp filter gives the answer that the kernel gives") {
  Random random(3);
  for (int round = 0; round < 60; ++round) {
    CAPTURE(round);
    const Program program = any_program(random);
    long installed = 0;
    std::vector<long> ours;
    std::vector<long> kernels;
    std::thread([&] {
      installed = install(program);
      for (int call = 0; call < 20; ++call) {
        seccomp_data data{};
        data.nr = SYS_getppid;
        for (auto& argument : data.args)
          argument = random.next() >> pick(random, std::array{0, 62});
        const auto [a, b, c, d, e, f] = data.args;
        kernels.push_back(SECCOMP_RET_ERRNO - os::call(SYS_getppid, a, b, c, d, e, f));
        ours.push_back(os::run_filter(program, data));
      }
    }).join();
    REQUIRE(installed == 0);
    REQUIRE(ours == kernels);
  }
}

void check_refused(const sock_filter& bad) {
  CAPTURE(bad.code);
  CAPTURE(bad.k);
  const Program program{bad, step(BPF_RET, SECCOMP_RET_ALLOW)};
  long installed = 0;
  std::thread([&] { installed = install(program); }).join();
  CHECK(installed == -EINVAL);
  CHECK(os::run_filter(program, {}) == SECCOMP_RET_KILL_PROCESS);
}

TEST_CASE("a seccomp filter that cannot be run to an answer counts as one that kills") {
  CHECK(os::run_filter({}, {}) == SECCOMP_RET_KILL_PROCESS);
  check_refused(step(BPF_JMP | BPF_JA, 1));
  check_refused(step(BPF_JMP | BPF_JA, UINT32_MAX));
  check_refused(step(BPF_ALU | BPF_DIV, 0));
  check_refused(step(BPF_ALU | BPF_MOD, 3));
}

TEST_CASE("a seccomp filter that reaches outside its data counts as one that kills") {
  check_refused(step(BPF_LD | BPF_ABS, sizeof(seccomp_data)));
  check_refused(step(BPF_LD | BPF_ABS, 1));
  check_refused(step(BPF_ST, BPF_MEMWORDS));
}

}  // namespace
}  // namespace gleaner
