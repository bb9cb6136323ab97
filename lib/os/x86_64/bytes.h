// Comparing many bytes at once, with the vectors that every x86-64 has. The bytes are aligned, and
// other threads may be storing to them: each is read whole.
#pragma once

#include <emmintrin.h>

#include <cstddef>
#include <cstdint>

namespace gleaner::cpu {

__attribute__((no_sanitize("thread"))) inline __m128i sixteen_between(const void* bytes,
                                                                      std::size_t part,
                                                                      std::uint8_t low,
                                                                      std::uint8_t high) {
  const __m128i above =
      _mm_sub_epi8(static_cast<const __m128i*>(bytes)[part], _mm_set1_epi8(static_cast<char>(low)));
  return _mm_cmpeq_epi8(_mm_min_epu8(above, _mm_set1_epi8(static_cast<char>(high - low))), above);
}

// One bit for each of 64 bytes that lies from `low` to `high`.
inline std::uint64_t bytes_between(const void* bytes, std::uint8_t low, std::uint8_t high) {
  std::uint64_t found = 0;
#pragma GCC unroll 4
  for (std::size_t part = 0; part < 4; ++part) {
    const int mask = _mm_movemask_epi8(sixteen_between(bytes, part, low, high));
    found |= static_cast<std::uint64_t>(mask) << (16 * part);
  }
  return found;
}

// `size` is a multiple of 64.
inline std::uint32_t count_bytes_between(const void* bytes, std::size_t size, std::uint8_t low,
                                         std::uint8_t high) {
  __m128i sums = _mm_setzero_si128();
  for (std::size_t part = 0; part < size / 16; part += 4) {
    __m128i counts = _mm_setzero_si128();
#pragma GCC unroll 4
    for (std::size_t step = 0; step < 4; ++step) {
      counts = _mm_sub_epi8(counts, sixteen_between(bytes, part + step, low, high));
    }
    sums = _mm_add_epi64(sums, _mm_sad_epu8(counts, _mm_setzero_si128()));
  }
  return _mm_cvtsi128_si32(sums) + _mm_extract_epi16(sums, 4);
}

}  // namespace gleaner::cpu
