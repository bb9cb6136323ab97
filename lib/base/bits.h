// Runs of bits in a word or in a bitmap.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "lib/base/address.h"

namespace gleaner {

inline constexpr std::size_t kWordBits = 64;

// 2^64 over the golden ratio. Multiplying by it spreads any key over the upper bits of a word.
inline constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

constexpr std::uint64_t bit(std::size_t index) { return std::uint64_t{1} << (index % kWordBits); }

// The bits of `indices`, a range within one word that is not empty.
constexpr std::uint64_t bits(Range indices) {
  return ~std::uint64_t{0} >> (kWordBits - indices.size()) << indices.start;
}

template <typename Visit>
constexpr void for_each_bit(std::uint64_t word, Visit visit) {
  for (; word != 0; word &= word - 1) visit(static_cast<std::size_t>(std::countr_zero(word)));
}

// Visits each run of ones as a range of indices, counted from `first_index`.
template <typename Visit>
constexpr void for_each_run(std::uint64_t word, std::size_t first_index, Visit&& visit) {
  while (word != 0) {
    const auto start = static_cast<std::size_t>(std::countr_zero(word));
    visit(Range::sized(first_index + start, std::countr_one(word >> start)));
    word &= word + bit(start);  // The carry clears the lowest run.
  }
}

// Visits each word of a bitmap that `indices` touches, with the mask of the bits inside it.
template <typename Visit>
constexpr void for_each_word(Range indices, Visit visit) {
  for (std::size_t at = indices.start; at < indices.end;) {
    const std::size_t count = std::min(indices.end - at, kWordBits - at % kWordBits);
    visit(at / kWordBits, bits(Range::sized(at % kWordBits, count)));
    at += count;
  }
}

// The bits at which `length` ones in a row begin.
constexpr std::uint64_t run_starts(std::uint64_t word, std::size_t length) {
  if (length > kWordBits) return 0;
  for (std::size_t found = 1; found < length;) {
    const std::size_t step = std::min(found, length - found);
    word &= word >> step;
    found += step;
  }
  return word;
}

}  // namespace gleaner
