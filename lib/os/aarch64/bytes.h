// Comparing many bytes at once, with NEON. The bytes are aligned, and other threads may be storing
// to them: each is read whole.
#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

namespace gleaner::cpu {

// One bit for each of the 64 bytes that `test(0)` to `test(3)` give, which are all ones or zeros.
template <typename Test>
[[gnu::always_inline]] inline std::uint64_t bits_of(Test test) {
  const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
  const uint8x16_t sums = vpaddq_u8(vpaddq_u8(test(0) & weights, test(1) & weights),
                                    vpaddq_u8(test(2) & weights, test(3) & weights));
  return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
}

inline uint8x16_t is_within(uint8x16_t bytes, std::uint8_t low, std::uint8_t width) {
  return vcleq_u8(bytes - vdupq_n_u8(low), vdupq_n_u8(width));
}

__attribute__((no_sanitize("thread"))) inline uint8x16_t sixteen_between(const void* bytes,
                                                                         std::size_t part,
                                                                         std::uint8_t low,
                                                                         std::uint8_t high) {
  return is_within(vld1q_u8(static_cast<const std::uint8_t*>(bytes) + 16 * part), low, high - low);
}

// One bit for each of 64 bytes that lies from `low` to `high`.
inline std::uint64_t bytes_between(const void* bytes, std::uint8_t low, std::uint8_t high) {
  return bits_of([&](std::size_t part) { return sixteen_between(bytes, part, low, high); });
}

// `size` is a multiple of 64.
inline std::uint32_t count_bytes_between(const void* bytes, std::size_t size, std::uint8_t low,
                                         std::uint8_t high) {
  uint32x4_t sums{};
  for (std::size_t part = 0; part < size / 16; part += 4) {
    uint8x16_t counts{};
#pragma GCC unroll 4
    for (std::size_t step = 0; step < 4; ++step) {
      counts -= sixteen_between(bytes, part + step, low, high);
    }
    sums = vpadalq_u16(sums, vpaddlq_u8(counts));
  }
  return vaddvq_u32(sums);
}

}  // namespace gleaner::cpu
