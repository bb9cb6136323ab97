// The pointer filter's kernels for SSE2, AVX2 and AVX-512.
#include <cpuid.h>
#include <immintrin.h>

#include "lib/base/relaxed.h"
#include "lib/os/filter_loop.h"

namespace gleaner::cpu {
namespace {

// The compiler turns these into the instructions of the function that they are inlined into.
template <std::size_t kSize>
struct Vectors;
template <>
struct Vectors<16> {
  using Bytes = std::uint8_t __attribute__((vector_size(16), may_alias));
  using Halves = std::uint32_t __attribute__((vector_size(16), may_alias));
  static std::uint64_t signs(const Bytes& bytes) { return _mm_movemask_epi8(__m128i(bytes)); }
};
template <>
struct Vectors<32> {
  using Bytes = std::uint8_t __attribute__((vector_size(32), may_alias));
  using Halves = std::uint32_t __attribute__((vector_size(32), may_alias));
  [[gnu::target("avx2")]] static std::uint64_t signs(const Bytes& bytes) {
    return static_cast<std::uint32_t>(_mm256_movemask_epi8(__m256i(bytes)));
  }
};

template <std::size_t kSize>
class Narrow {
  using Bytes = typename Vectors<kSize>::Bytes;
  using Halves = typename Vectors<kSize>::Halves;

 public:
  explicit Narrow(const Targets& targets) : upper_(targets.addresses), halves_(targets.halves) {}

  Matches read(Address line) {
    const auto byte = [](char value) { return static_cast<std::uint8_t>(value); };
    Matches matches;
#pragma GCC unroll 4
    for (std::size_t part = 0; part < kLine; part += kSize) {
      const Bytes bytes = *pointer_to<const Bytes>(line + part);
      const auto fifth = Bytes(bytes - byte(upper_.fifth) <= byte(upper_.fifth_width));
      const auto sixth =
          Bytes((bytes & byte(kUntagged)) - byte(upper_.sixth) <= byte(upper_.sixth_width));
      matches.fifth |= Vectors<kSize>::signs(fifth) << part;
      matches.zero |= Vectors<kSize>::signs(Bytes(bytes == 0)) << part;
      matches.sixth |= Vectors<kSize>::signs(sixth) << part;
#pragma GCC unroll 3
      for (const Window window : halves_) {
        seen_ |= Bytes(Halves(bytes) - window.lowest <= window.width);
      }
    }
    return matches;
  }
  [[nodiscard]] bool saw_half() const { return (Vectors<kSize>::signs(seen_) & 0xf0f0f0f0) != 0; }

  static std::uint64_t take(std::uint64_t ends, Address*&) { return ends; }

 private:
  UpperBytes upper_;
  std::array<Window, 3> halves_;
  Bytes seen_{};
};

#define GLEANER_AVX512 gnu::target("avx512bw,bmi,bmi2,popcnt")

class Avx512 {
 public:
  [[GLEANER_AVX512]] explicit Avx512(const Targets& targets)
      : upper_(targets.addresses), halves_(targets.halves) {}

  [[GLEANER_AVX512]] Matches read(Address line) {
    line_ = _mm512_load_si512(pointer_to(line));
#pragma GCC unroll 3
    for (std::size_t window = 0; window < halves_.size(); ++window) {
      const Halves above = Halves(line_) - halves_[window].lowest;
      nearest_[window] = above < nearest_[window] ? above : nearest_[window];
    }
    const __m512i untagged = _mm512_and_si512(line_, _mm512_set1_epi8(kUntagged));
    return {_mm512_cmple_epu8_mask(_mm512_sub_epi8(line_, _mm512_set1_epi8(upper_.fifth)),
                                   _mm512_set1_epi8(upper_.fifth_width)),
            _mm512_cmple_epu8_mask(_mm512_sub_epi8(untagged, _mm512_set1_epi8(upper_.sixth)),
                                   _mm512_set1_epi8(upper_.sixth_width)),
            _mm512_testn_epi8_mask(line_, line_)};
  }
  [[GLEANER_AVX512, nodiscard]] bool saw_half() const {
    constexpr __mmask16 kUpperHalves = 0xaaaa;
    unsigned seen = 0;
#pragma GCC unroll 3
    for (std::size_t window = 0; window < halves_.size(); ++window) {
      seen |= _mm512_mask_cmple_epu32_mask(kUpperHalves, __m512i(nearest_[window]),
                                           _mm512_set1_epi32(int(halves_[window].width)));
    }
    return seen != 0;
  }

  // Nearly all pointers are aligned. How many there are is hard to predict, so no branch asks.
  [[GLEANER_AVX512]] std::uint64_t take(std::uint64_t ends, Address*& found) const {
    const auto words = static_cast<__mmask8>(_pext_u64(ends, kAligned));
    const __m512i pointers = _mm512_and_si512(line_, _mm512_set1_epi64(kAddressMask));
    _mm512_storeu_si512(found, _mm512_maskz_compress_epi64(words, pointers));
    found += __builtin_popcountll(ends & kAligned);
    return ends & ~kAligned;
  }

 private:
  using Halves = std::uint32_t __attribute__((vector_size(64)));

  __m512i line_{};
  UpperBytes upper_;
  std::array<Window, 3> halves_;
  // How far above each window's lowest value a half has been, at the least.
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array drops the vector's attributes.
  Halves nearest_[3] = {~Halves{}, ~Halves{}, ~Halves{}};
};

[[gnu::flatten]] Filtered filter_sse2(std::span<const Line> lines, const Targets& targets,
                                      std::uint64_t& carry, Address* found) {
  return filter<Narrow<16>>(lines, targets, carry, found);
}
[[gnu::flatten, gnu::target("avx2,bmi,bmi2")]] Filtered filter_avx2(std::span<const Line> lines,
                                                                    const Targets& targets,
                                                                    std::uint64_t& carry,
                                                                    Address* found) {
  return filter<Narrow<32>>(lines, targets, carry, found);
}
[[gnu::flatten, GLEANER_AVX512]] Filtered filter_avx512(std::span<const Line> lines,
                                                        const Targets& targets,
                                                        std::uint64_t& carry, Address* found) {
  return filter<Avx512>(lines, targets, carry, found);
}

constexpr std::array<PointerFilter, 3> kFilters{filter_avx512, filter_avx2, filter_sse2};

// Not by __builtin_cpu_supports, whose constructor would ask in every process. In a virtual machine
// each question takes microseconds.
[[gnu::target("xsave")]] std::size_t count_usable_filters() {
  constexpr std::uint64_t kAvxRegisters = 0x06;
  constexpr std::uint64_t kAvx512Registers = 0xe0;
  const auto has_all = [](std::uint64_t bits, std::uint64_t some) { return (bits & some) == some; };
  unsigned a = 0, b = 0, c = 0, d = 0;
  if (__get_cpuid(1, &a, &b, &c, &d) == 0 || !has_all(c, bit_OSXSAVE)) return 1;
  const std::uint64_t saved_by_kernel = _xgetbv(0);
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) == 0 || !has_all(b, bit_AVX2 | bit_BMI2) ||
      !has_all(saved_by_kernel, kAvxRegisters)) {
    return 1;
  }
  return has_all(b, bit_AVX512F | bit_AVX512BW) && has_all(saved_by_kernel, kAvx512Registers) ? 3
                                                                                              : 2;
}

}  // namespace

std::span<const PointerFilter> pointer_filters() {
  static constinit Relaxed<std::size_t> usable;
  if (usable.get() == 0) usable.set(count_usable_filters());
  return std::span(kFilters).last(usable.get());
}

}  // namespace gleaner::cpu
