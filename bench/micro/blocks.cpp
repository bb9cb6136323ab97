// One thread: each way of asking for a block, from 16 bytes to 64 MiB.
#include <array>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "bench/micro/live_set.h"

namespace bench {
namespace {

void hot_pairs(State& state) {
  repeat(state, [] { std::free(touch(std::malloc(64))); });
}

// An operation fills a batch with blocks of mixed sizes, and then empties it.
template <std::size_t Count, typename Allocate, typename Release>
void batches(State& state, Allocate allocate, Release release) {
  Random random = seeded();
  std::vector<std::size_t> sizes(Count);
  for (std::size_t& size : sizes) size = random.between(16, 512);
  std::vector<void*> blocks(Count);
  repeat(state, [&] {
    for (std::size_t i = 0; i < Count; ++i) blocks[i] = touch(allocate(sizes[i]));
    for (std::size_t i = 0; i < Count; ++i) release(blocks[i], sizes[i]);
  });
}

constexpr auto kFree = [](void* block, std::size_t) { std::free(block); };

template <std::size_t Count>
void malloc_batch(State& state) {
  const auto allocate = [](std::size_t bytes) { return std::malloc(bytes); };
  batches<Count>(state, allocate, kFree);
}

void calloc_batch(State& state) {
  const auto allocate = [](std::size_t bytes) { return std::calloc(1, bytes); };
  batches<256>(state, allocate, kFree);
}

void aligned_batch(State& state) {
  const auto allocate = [](std::size_t bytes) {
    const std::size_t alignment = std::size_t{32} << (bytes % 8);  // Up to a page.
    return std::aligned_alloc(alignment, (bytes + alignment - 1) & ~(alignment - 1));
  };
  batches<256>(state, allocate, kFree);
}

void new_batch(State& state) {
  batches<256>(
      state, [](std::size_t bytes) { return ::operator new(bytes); },
      [](void* block, std::size_t bytes) { ::operator delete(block, bytes); });
}

template <std::size_t Count, std::size_t Least, std::size_t Most>
void replace(State& state) {
  LiveSet<Least, Most> live(scaled(Count));
  all_at_once(state, [&](std::size_t operations) { live.replace(operations); });
}

// Most of the block is never used, which rewards an allocator that knows fresh pages are zero.
void calloc_large(State& state) {
  Random random = seeded();
  repeat(state, [&] {
    const std::size_t bytes = random.between(256 * kKiB, 16 * kMiB);
    std::free(touch_pages(std::calloc(1, bytes), bytes / 16));
  });
}

// Four buffers grow in turn, so that none has the end of the heap to itself.
template <std::size_t Limit>
void realloc_growing(State& state) {
  repeat(state, [] {
    std::array<void*, 4> buffers{};
    for (std::size_t used = 0, bytes = 16; bytes <= Limit; used = bytes, bytes += 16 + bytes / 4) {
      for (void*& buffer : buffers) {
        buffer = std::realloc(buffer, bytes);
        touch_pages(static_cast<char*>(buffer) + used, bytes - used);
      }
    }
    for (void* buffer : buffers) std::free(buffer);
  });
}

template <typename Map>
void map_of_strings(State& state) {
  Random random = seeded();
  Map map;
  repeat(state, [&] {
    const auto [entry, added] =
        map.try_emplace("a key too long to be inline " + std::to_string(random.below(50'000)),
                        random.between(16, 200), 'v');
    if (!added) map.erase(entry);
  });
}

void vectors_of_strings(State& state) {
  Random random = seeded();
  std::vector<std::vector<std::string>> rows(1000);
  repeat(state, [&] {
    std::vector<std::string> row;
    while (random.below(16) != 0) row.emplace_back(random.between(8, 80), 'w') += "suffix";
    rows[random.below(rows.size())] = std::move(row);
  });
}

[[maybe_unused]] const bool kAdded = add_workloads({
    {"hot-pairs", hot_pairs, 50'000'000},
    {"batch-256", malloc_batch<256>, 100'000},
    {"batch-100k", malloc_batch<100'000>, 50},
    {"replace-1k", replace<1000, 16, 512>, 20'000'000},
    {"replace-1m", replace<1'000'000, 16, 256>, 4'000'000},
    {"blocks-1k-32k", replace<2000, kKiB, 32 * kKiB>, 2'000'000},
    {"blocks-32k-1m", replace<200, 32 * kKiB, kMiB>, 50'000},
    {"blocks-1m-64m", replace<6, kMiB, 64 * kMiB>, 100},
    {"calloc-small", calloc_batch, 50'000},
    {"calloc-large", calloc_large, 1000},
    {"aligned", aligned_batch, 30'000},
    {"new-sized-delete", new_batch, 100'000},
    {"realloc-4k", realloc_growing<4 * kKiB>, 100'000},
    {"realloc-32m", realloc_growing<32 * kMiB>, 5},
    {"std-map", map_of_strings<std::map<std::string, std::string>>, 700'000},
    {"std-unordered-map", map_of_strings<std::unordered_map<std::string, std::string>>, 2'000'000},
    {"std-vector", vectors_of_strings, 300'000},
});

}  // namespace
}  // namespace bench
