// Bits, ranges and fields, against plain loops.
#include <algorithm>

#include "lib/base/bits.h"
#include "lib/base/fields.h"
#include "tests/unit/support.h"

namespace gleaner {
namespace {

// Every single run of ones, its complement, and words of all densities.
std::vector<std::uint64_t> sample_words() {
  std::vector<std::uint64_t> words;
  Random random(1);
  for (std::size_t start = 0; start < kWordBits; ++start) {
    std::uint64_t run = 0;
    for (std::size_t last = start; last < kWordBits; ++last) {
      run |= bit(last);
      words.insert(words.end(), {run, ~run, run | random.next(), run & random.next()});
    }
  }
  return words;
}

Ranges runs_of(std::uint64_t word, std::size_t first) {
  return runs_where(Range::sized(first, kWordBits), 1,
                    [&](std::size_t index) { return (word >> (index - first) & 1) != 0; });
}

TEST_CASE("the bits and the runs of a word are visited in order, each once") {
  for (const std::uint64_t word : sample_words()) {
    CAPTURE(word);
    Ranges runs;
    for_each_run(word, 100, append_to(runs));
    REQUIRE(runs == runs_of(word, 100));

    Ranges joined;
    {
      RangeJoiner joiner(append_to(joined));
      for_each_bit(word, [&](std::size_t index) { joiner(Range::sized(100 + index, 1)); });
    }
    REQUIRE(joined == runs);
  }
}

TEST_CASE("a run of any length is found wherever it starts") {
  for (const std::uint64_t word : sample_words()) {
    std::uint64_t starts = word;
    for (std::size_t length = 1; length <= kWordBits + 1; ++length) {
      REQUIRE_MESSAGE(run_starts(word, length) == starts, word, " ", length);
      starts &= starts >> 1;
    }
  }
}

TEST_CASE("the masks of a range of a bitmap cover exactly that range") {
  using Bitmap = std::array<std::uint64_t, 3>;
  for (std::size_t start = 0; start <= 3 * kWordBits; ++start) {
    Bitmap expected{};
    for (std::size_t end = start; end <= 3 * kWordBits; ++end) {
      if (end > start) expected[(end - 1) / kWordBits] |= bit(end - 1);
      Bitmap found{};
      for_each_word({start, end},
                    [&](std::size_t index, std::uint64_t mask) { found.at(index) ^= mask; });
      REQUIRE_MESSAGE(found == expected, start, " to ", end);
    }
  }
}

TEST_CASE("one range within another is what both contain, and never has a negative size") {
  for (Address ends = 0; ends < 010000; ++ends) {
    const Range one{ends & 7, ends >> 3 & 7};
    const Range other{ends >> 6 & 7, ends >> 9};
    const Ranges both =
        runs_where({0, 8}, 1, [&](Address at) { return one.contains(at) && other.contains(at); });
    CAPTURE(one);
    CAPTURE(other);
    if (both.empty()) {
      REQUIRE(one.within(other).size() == 0);
    } else {
      REQUIRE(one.within(other) == both[0]);
    }
  }
}

TEST_CASE("a range is widened no further than it must be, and cut without loss") {
  CHECK(Range{17, 33}.widened_to(16) == Range{16, 48});
  CHECK(Range{16, 32}.widened_to(16) == Range{16, 32});
  CHECK(divide_up(32, 16) == 2);
  CHECK(divide_up(33, 16) == 3);
  Ranges pieces;
  for_each_piece({5, 5}, 4, append_to(pieces));
  for_each_piece({5, 15}, 4, append_to(pieces));
  CHECK(pieces == Ranges{{5, 9}, {9, 13}, {13, 15}});
}

TEST_CASE("any line is read into fields as a plain reader would, and never past its end") {
  constexpr std::string_view kDigits = "0123456789abcdef";
  constexpr std::string_view kLetters = "0011223456789abcdefgA-:/  \t\xff";
  const GuardedPages pages(1);
  Random random(2);
  for (int round = 0; round < 5000; ++round) {
    std::string line(random.below(40), ' ');
    for (char& letter : line) letter = pick(random, kLetters);
    CAPTURE(line);
    Fields fields(pages.at_the_edge(line));
    std::string rest = line;
    const auto take = [&](std::size_t count) {
      std::string taken = rest.substr(0, count);
      rest.erase(0, count);
      return taken;
    };
    for (int field = 0; field < 8; ++field) {
      take(rest.find_first_not_of(" \t"));
      REQUIRE(std::string(Fields(fields).rest()) == rest);
      if (one_in(random, 2)) {
        REQUIRE(std::string(fields.word()) == take(rest.find_first_of(" \t")));
        continue;
      }
      const unsigned base = one_in(random, 2) ? 10 : 16;
      const std::string digits = take(rest.find_first_not_of(kDigits.substr(0, base)));
      take(1);
      REQUIRE(Fields(fields).at_number(base) == !digits.empty());
      const std::uint64_t number = fields.number(base);
      if (digits.size() <= 16) REQUIRE(number == std::stoull("0" + digits, nullptr, base));
    }
  }
}

}  // namespace
}  // namespace gleaner
