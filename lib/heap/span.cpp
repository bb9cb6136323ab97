#include "lib/heap/span.h"

#include "lib/os/sanitizer.h"

namespace gleaner::heap {
namespace {

constexpr std::uint64_t kEachByte = 0x0101010101010101;
constexpr std::uint64_t kLowSeven = 0x7f * kEachByte;

// These three speak of eight slots as a word with the lowest bit of each byte set or clear.
constexpr std::uint64_t nonzero_bytes(std::uint64_t word) {
  return ((((word & kLowSeven) + kLowSeven) | word) >> 7) & kEachByte;
}
constexpr std::uint64_t spread(std::uint64_t eight_bits) {
  return nonzero_bytes(eight_bits * kEachByte & 0x8040201008040201);
}
constexpr std::uint64_t gather(std::uint64_t bytes) { return bytes * 0x0102040810204080 >> 56; }
static_assert(gather(spread(0xa7)) == 0xa7 && std::endian::native == std::endian::little);

}  // namespace

std::uint64_t Span::change(std::size_t group, std::uint64_t chosen, State from, State to) const {
  const auto before = static_cast<std::uint64_t>(from);
  const auto difference = before ^ static_cast<std::uint64_t>(to);
  auto* words = reinterpret_cast<std::atomic<std::uint64_t>*>(states() + group * kWordBits);
  if (to <= State::kReclaimed) sanitizer::release(this);
  std::uint64_t changed = 0;
  for (std::size_t shift = 0; shift < kWordBits && chosen >> shift != 0; shift += 8, ++words) {
    const std::uint64_t wanted = spread(chosen >> shift & 0xff);
    // Relaxed: nothing is read on the strength of it, and the stores below do the ordering.
    std::uint64_t word = words->load(std::memory_order_relaxed);
    // No thread of the program's frees garbage, or a block in quarantine. Release pairs with the
    // fence in open_window(), for a block that was poisoned.
    if (to <= State::kReclaimed && wanted == kEachByte && word == before * kEachByte) {
      words->store(word ^ difference * kEachByte, std::memory_order_release);
      changed |= std::uint64_t{0xff} << shift;
      continue;
    }
    std::uint64_t hits = 0;
    do {
      hits = wanted & ~nonzero_bytes(word ^ before * kEachByte);
    } while (hits != 0 && !words->compare_exchange_weak(word, word ^ hits * difference));
    changed |= gather(hits) << shift;
  }
  return changed;
}

void Span::change(Range slot_run, State from, State to) const {
  for_each_word(slot_run,
                [&](std::size_t group, std::uint64_t mask) { change(group, mask, from, to); });
}

Census Span::census() const {
  Census census;
  census.free = count(State::kFree, State::kReclaimed);
  // Pairs with the fence in free_to_span(): an empty span's memory goes to another owner.
  std::atomic_thread_fence(std::memory_order_acquire);
  sanitizer::acquire(this);
  if (census.free == slots) return census;
  if (const std::uint32_t dead = count(State::kLeaked, State::kParked); dead > 0) {
    census.parked = std::min(dead, count(State::kParked, State::kParked));
    census.leaked = dead - census.parked;
  }
  census.in_use = slots - std::min<std::uint32_t>(slots, census.free + census.dead());
  return census;
}

}  // namespace gleaner::heap
