// What the seeded tests share: random input, and memory that faults when it is overrun.
#pragma once

#include <doctest/doctest.h>
#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "bench/random.h"
#include "lib/os/memory.h"

namespace gleaner {

using bench::Random;
using Ranges = std::vector<Range>;

inline doctest::String toString(Range range) {  // NOLINT(readability-identifier-naming): doctest's.
  return ("[" + std::to_string(range.start) + ", " + std::to_string(range.end) + ")").c_str();
}

inline bool one_in(Random& random, std::uint64_t times) { return random.below(times) == 0; }

template <typename Choices>
auto pick(Random& random, const Choices& choices) {
  return choices[random.below(std::size(choices))];
}

// Every power of two below `limit` is about as likely as any other.
inline std::size_t any_magnitude(Random& random, std::size_t limit) {
  return random.below(std::max<std::size_t>(limit >> random.below(std::bit_width(limit)), 1));
}

// A few bytes changed, added or dropped. None becomes a NUL.
inline std::string mutated(Random& random, std::string text) {
  for (auto edits = random.below(4); edits > 0; --edits) {
    const std::size_t at = random.below(text.size() + 1);
    text.replace(at, any_magnitude(random, 16), any_magnitude(random, 32),
                 static_cast<char>(random.between(1, 255)));
  }
  return text;
}

// The plain twin of everything that visits runs: the longest in `whole` whose steps are `chosen`.
template <typename Chosen>
Ranges runs_where(Range whole, std::size_t step, Chosen chosen) {
  Ranges runs;
  for (Address at = whole.start; at < whole.end; at += step) {
    if (!chosen(at)) continue;
    if (runs.empty() || runs.back().end != at) runs.push_back({at, at});
    runs.back().end += step;
  }
  return runs;
}

inline auto append_to(Ranges& ranges) {
  return [&ranges](Range range) { ranges.push_back(range); };
}

// Writable pages between two that cannot be read.
class GuardedPages {
 public:
  explicit GuardedPages(std::size_t pages) {
    void* place = mmap(nullptr, (pages + 2) * kPageSize, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    REQUIRE(place != MAP_FAILED);
    memory_ = Range::sized(address_of(place) + kPageSize, pages * kPageSize);
    REQUIRE(os::protect(memory_, PROT_READ | PROT_WRITE));
  }
  GuardedPages(const GuardedPages&) = delete;
  ~GuardedPages() { munmap(pointer_to(memory_.start - kPageSize), memory_.size() + 2 * kPageSize); }

  [[nodiscard]] Range memory() const { return memory_; }

  // A copy that ends where the readable memory does.
  [[nodiscard]] std::string_view at_the_edge(std::string_view text) const {
    char* copy = pointer_to<char>(memory_.end - text.size());
    return {copy, text.copy(copy, text.size())};
  }

 private:
  Range memory_;
};

}  // namespace gleaner
