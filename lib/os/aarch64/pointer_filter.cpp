// The pointer filter's kernel for NEON, which every aarch64 has.
#include "lib/os/aarch64/bytes.h"
#include "lib/os/filter_loop.h"

namespace gleaner::cpu {
namespace {

class Neon {
 public:
  explicit Neon(const Targets& targets) : upper_(targets.addresses), halves_(targets.halves) {}

  Matches read(Address line) {
    const auto* bytes = pointer_to<const std::uint8_t>(line);
    const std::array parts{vld1q_u8(bytes), vld1q_u8(bytes + 16), vld1q_u8(bytes + 32),
                           vld1q_u8(bytes + 48)};
    note_halves(parts[0], parts[1]);
    note_halves(parts[2], parts[3]);
    const uint8x16_t untagged = vdupq_n_u8(kUntagged);
    return {
        bits_of([&](int part) { return is_within(parts[part], upper_.fifth, upper_.fifth_width); }),
        bits_of([&](int part) {
          return is_within(parts[part] & untagged, upper_.sixth, upper_.sixth_width);
        }),
        bits_of([&](int part) { return vceqzq_u8(parts[part]); })};
  }
  [[nodiscard]] bool saw_half() const { return vmaxvq_u32(seen_) != 0; }
  static std::uint64_t take(std::uint64_t ends, Address*&) { return ends; }

 private:
  void note_halves(uint8x16_t first, uint8x16_t second) {
    const uint32x4_t upper = vuzp2q_u32(vreinterpretq_u32_u8(first), vreinterpretq_u32_u8(second));
#pragma GCC unroll 3
    for (const Window window : halves_) {
      seen_ |= vcleq_u32(upper - vdupq_n_u32(window.lowest), vdupq_n_u32(window.width));
    }
  }

  UpperBytes upper_;
  std::array<Window, 3> halves_;
  uint32x4_t seen_{};
};

[[gnu::flatten]] Filtered filter_neon(std::span<const Line> lines, const Targets& targets,
                                      std::uint64_t& carry, Address* found) {
  return filter<Neon>(lines, targets, carry, found);
}

constexpr std::array<PointerFilter, 1> kFilters{filter_neon};

}  // namespace

std::span<const PointerFilter> pointer_filters() { return kFilters; }

}  // namespace gleaner::cpu
