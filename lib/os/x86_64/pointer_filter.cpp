#include "lib/os/x86_64/pointer_filter.h"

#include <immintrin.h>
#include <array>

#include "lib/base/bits.h"
#include "lib/os/sanitizer.h"
#include "lib/os/x86_64/machine.h"

namespace gleaner::cpu {
namespace {

// Each kernel compares the 16 bits at offsets 4 and 5 of 64 successive would-be pointers with the
// heap's: one load for the even offsets, and one for the odd. It returns a bit for each match.
constexpr std::uint64_t kEven = 0x5555555555555555;
constexpr short kUntagged = 0x7fff;

// A kernel may also take some of the matches itself, in bulk, and returns those that it leaves.
struct TakesNone {
  static std::uint64_t take(Address, std::uint64_t matches, Address*&) { return matches; }
};

struct Sse2 : TakesNone {
  static std::uint64_t compare(Address at, short low, short width) {
    const __m128i bytes = _mm_loadu_si128(pointer_to<const __m128i>(at));
    const __m128i above =
        _mm_sub_epi16(_mm_and_si128(bytes, _mm_set1_epi16(kUntagged)), _mm_set1_epi16(low));
    const __m128i excess = _mm_subs_epu16(above, _mm_set1_epi16(width));
    return _mm_movemask_epi8(_mm_cmpeq_epi16(excess, _mm_setzero_si128()));
  }
  static std::uint64_t matches(Address at, short low, short width) {
    std::uint64_t found = 0;
    for (std::size_t part = 0; part < 64; part += 16) {
      found |= (compare(at + part + 4, low, width) & kEven) << part;
      found |= (compare(at + part + 5, low, width) & ~kEven) << part;
    }
    return found;
  }
};

struct Avx2 : TakesNone {
  [[gnu::target("avx2")]] static std::uint64_t compare(Address at, short low, short width) {
    const __m256i bytes = _mm256_loadu_si256(pointer_to<const __m256i>(at));
    const __m256i above = _mm256_sub_epi16(_mm256_and_si256(bytes, _mm256_set1_epi16(kUntagged)),
                                           _mm256_set1_epi16(low));
    const __m256i excess = _mm256_subs_epu16(above, _mm256_set1_epi16(width));
    return static_cast<std::uint32_t>(
        _mm256_movemask_epi8(_mm256_cmpeq_epi16(excess, _mm256_setzero_si256())));
  }
  [[gnu::target("avx2")]] static std::uint64_t matches(Address at, short low, short width) {
    const std::uint64_t even = compare(at + 4, low, width) | compare(at + 36, low, width) << 32;
    const std::uint64_t odd = compare(at + 5, low, width) | compare(at + 37, low, width) << 32;
    return (even & kEven) | (odd & ~kEven);
  }
};

struct Avx512 {
  [[gnu::target("avx512bw")]] static std::uint32_t compare(Address at, short low, short width) {
    const __m512i bytes = _mm512_loadu_si512(pointer_to(at));
    const __m512i above = _mm512_sub_epi16(_mm512_and_si512(bytes, _mm512_set1_epi16(kUntagged)),
                                           _mm512_set1_epi16(low));
    return _mm512_cmple_epu16_mask(above, _mm512_set1_epi16(width));
  }
  [[gnu::target("avx512bw,bmi2")]] static std::uint64_t matches(Address at, short low,
                                                                short width) {
    return _pdep_u64(compare(at + 4, low, width), kEven) |
           _pdep_u64(compare(at + 5, low, width), ~kEven);
  }
  // Nearly all pointers are aligned. How many there are is hard to predict, so no branch asks.
  [[gnu::target("avx512bw,bmi2,popcnt")]] static std::uint64_t take(Address at,
                                                                    std::uint64_t matches,
                                                                    Address*& found) {
    constexpr std::uint64_t kAligned = 0x0101010101010101;
    const auto words = static_cast<__mmask8>(_pext_u64(matches, kAligned));
    const __m512i pointers =
        _mm512_and_si512(_mm512_loadu_si512(pointer_to(at)), _mm512_set1_epi64(kAddressMask));
    _mm512_storeu_si512(found, _mm512_maskz_compress_epi64(words, pointers));
    found += __builtin_popcount(words);
    return matches & ~kAligned;
  }
};

template <typename Kernel>
inline Address* filter(Range memory, Range targets, Address* found) {
  [[maybe_unused]] const sanitizer::RacyReads racy;
  if (memory.size() < kPointerBytes) return found;
  const auto low = static_cast<short>(targets.start >> 32);
  const auto width = static_cast<short>((targets.end >> 32) - (targets.start >> 32));
  const Address end = memory.end - kPointerBytes + 1;
  const Address readable_end = align_up(memory.end, kPageSize);
  std::array<char, 72> tail;  // What one step reads.
  for (Address at = memory.start; at < end; at += 64) {
    Address from = at;
    if (at + tail.size() > readable_end) [[unlikely]] {
      tail = {};
      std::memcpy(tail.data(), pointer_to(at), memory.end - at);
      from = address_of(tail.data());
    }
    std::uint64_t matches = Kernel::matches(from, low, width);
    if (end - at < 64) matches &= bit(end - at) - 1;
    for (matches = Kernel::take(from, matches, found); matches != 0; matches &= matches - 1) {
      *found++ = pointer_at(from + std::countr_zero(matches));
    }
  }
  return found;
}

[[gnu::flatten]] Address* filter_sse2(Range memory, Range targets, Address* found) {
  return filter<Sse2>(memory, targets, found);
}
[[gnu::flatten, gnu::target("avx2,bmi,bmi2")]] Address* filter_avx2(Range memory, Range targets,
                                                                    Address* found) {
  return filter<Avx2>(memory, targets, found);
}
[[gnu::flatten, gnu::target("avx512bw,bmi,bmi2,popcnt")]] Address* filter_avx512(Range memory,
                                                                                 Range targets,
                                                                                 Address* found) {
  return filter<Avx512>(memory, targets, found);
}

constexpr std::array<PointerFilter, 3> kFilters{filter_avx512, filter_avx2, filter_sse2};

}  // namespace

std::span<const PointerFilter> pointer_filters() {
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw");
  return std::span(kFilters).last(1 + (avx2 ? 1 : 0) + (avx512 ? 1 : 0));
}

}  // namespace gleaner::cpu
