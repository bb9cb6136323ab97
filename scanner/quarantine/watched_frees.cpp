#include "scanner/quarantine/watched_frees.h"

#include <cstring>
#include <optional>

#include "lib/base/bits.h"
#include "lib/heap/page_set.h"
#include "lib/heap/span_pool.h"
#include "lib/sampling/sampler.h"
#include "scanner/misuse.h"
#include "scanner/world/fault_guard.h"

namespace gleaner::scanner {
namespace {

// 8 MiB for each list, when it is full. Further blocks go unwatched.
constexpr std::size_t kMostWatched = std::size_t{1} << 18;

struct Watched {
  Address inverted;  // So that no copy of it in a register holds the block.
  std::size_t size;
  std::uint64_t checksum;
  sampling::StackId freed_at;

  [[nodiscard]] Range block() const { return Range::sized(~inverted, size); }
};

constinit os::List<Watched> arrived{kMostWatched};  // Under the sampler's lock.
constinit os::List<Watched> watched{kMostWatched};
constinit Relaxed<bool> stopped;

__attribute__((no_sanitize("thread"))) std::uint64_t checksum_of(Range block) {
  std::uint64_t sum = 0;
  for (Address at = block.start; at < block.end; at += sizeof sum) {
    std::uint64_t word = 0;
    std::memcpy(&word, pointer_to(at), sizeof word);
    sum = (std::rotl(sum, 29) ^ word) * kGoldenRatio;
  }
  return sum;
}

std::optional<std::uint64_t> checksum_if_readable(Range block) {
  std::uint64_t sum = 0;
  const bool read = !heap::custom_pages.overlaps(block) &&
                    world::runs_without_fault([&] { sum = checksum_of(block); });
  return read ? std::optional(sum) : std::nullopt;
}

heap::State state_of(Range block) {
  const heap::LockedSpan span(block.start);
  if (!span || heap::block_around(block.start) != block) return heap::State::kFree;
  return span->states()[span->slots_in(block).start].get();
}

template <typename Keep>
void keep_if(Keep keep) {
  sampling::run_exclusively([](const sampling::Exclusive&) {
    for (const Watched& one : arrived) {
      if (!watched.push(one)) sampling::release(one.freed_at);
    }
    arrived.clear();
  });
  std::size_t kept = 0;
  for (Watched& one : watched) {
    const heap::State state = state_of(one.block());
    // A block is watched just before it is freed.
    if (heap::is_live(state) || (heap::is_quarantined(state) && keep(one))) {
      watched[kept++] = one;
    } else {
      sampling::release(one.freed_at);
    }
  }
  watched.truncate(kept);
}

}  // namespace

void watch_freed_block(Range block) {
  if (stopped.get() || heap::custom_pages.overlaps(block)) return;
  const Watched one{~block.start, block.size(), checksum_of(block), sampling::capture_stack()};
  bool listed = false;
  sampling::run_exclusively([&](const sampling::Exclusive&) { listed = arrived.push(one); });
  if (!listed) sampling::release(one.freed_at);
}

void stop_watching_frees() { stopped.set(true); }

void check_watched_blocks(const MarkTable& table) {
  if (stopped.get()) return;
  keep_if([&](const Watched& one) {
    const std::optional<std::uint64_t> now = checksum_if_readable(one.block());
    if (now && now != one.checksum) report_write_after_free(one.block(), one.freed_at);
    return now == one.checksum && !table.at(one.block().start).is_white(one.block().start);
  });
}

void watched_frees_after_fork() {
  arrived.clear();
  watched.clear();
}

void refresh_watched_blocks(bool changed) {
  keep_if([&](Watched& one) {
    if (changed) one.checksum = checksum_if_readable(one.block()).value_or(0);
    return true;
  });
}

}  // namespace gleaner::scanner
