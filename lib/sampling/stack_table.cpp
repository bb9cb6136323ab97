#include "lib/sampling/stack_table.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "lib/os/table.h"

namespace gleaner::sampling {
namespace {

struct Record {
  std::uint64_t hash;
  std::atomic<std::uint32_t> holders;
  std::uint32_t next;  // In its bucket or in the free list. 0 ends either.
  std::uint32_t depth;
  std::array<Frame, kMostFrames> frames;
};

// Chains stay short for the thousands of stacks that programs have. A sweep visits every bucket.
constexpr std::size_t kBuckets = 16384;
// More would keep more stacks that nobody holds, at half a kibibyte each.
constexpr std::size_t kLeastBetweenSweeps = 512;

constinit os::Table<Record> records{kMostStacks};
constinit os::Table<std::uint32_t> buckets{kBuckets};
constinit std::atomic<std::uint32_t> limit{1};
constinit std::uint32_t first_valid = 1;
constinit std::uint32_t first_free = 0;
constinit std::size_t misses_until_sweep = kLeastBetweenSweeps;

Record* record_of(StackId stack) {
  const auto index = static_cast<std::uint32_t>(stack);
  return index >= first_valid && index < limit ? &records[index] : nullptr;
}

void sweep() {
  std::size_t kept = 0;
  for (std::uint32_t& bucket : std::span(buckets.data(), kBuckets)) {
    for (std::uint32_t* link = &bucket; *link != 0;) {
      Record& record = records[*link];
      if (record.holders != 0) {
        ++kept;
        link = &record.next;
      } else {
        const std::uint32_t index = std::exchange(*link, record.next);
        record.next = std::exchange(first_free, index);
      }
    }
  }
  misses_until_sweep = std::max(kept / 2, kLeastBetweenSweeps);
}

// Returns 0 if there is no room.
std::uint32_t take_record() {
  if (misses_until_sweep > 0) --misses_until_sweep;
  if (first_free == 0 && misses_until_sweep == 0) sweep();
  if (first_free != 0) return std::exchange(first_free, records[first_free].next);
  return limit < kMostStacks && records.ensure(limit + 1) ? limit++ : 0;
}

}  // namespace

StackId intern(const Exclusive&, std::span<const Frame> frames) {
  if (frames.empty() || !buckets.ensure(kBuckets)) return StackId::kUnknown;
  std::uint64_t hash = 0;
  for (const Frame frame : frames) hash = mix(hash, frame.word());
  std::uint32_t& bucket = buckets[hash % kBuckets];
  std::uint32_t index = bucket;
  while (index != 0 &&
         (records[index].hash != hash || !std::ranges::equal(frames_of(StackId{index}), frames))) {
    index = records[index].next;
  }
  if (index == 0) {
    index = take_record();
    if (index == 0) return StackId::kUnknown;
    Record& record = records[index];
    record.hash = hash;
    record.depth = frames.size();
    std::ranges::copy(frames, record.frames.begin());
    record.next = std::exchange(bucket, index);
  }
  hold(StackId{index});
  return StackId{index};
}

void hold(StackId stack) {
  if (Record* record = record_of(stack); record != nullptr) ++record->holders;
}

void release(StackId stack) {
  if (Record* record = record_of(stack); record != nullptr) --record->holders;
}

std::span<const Frame> frames_of(StackId stack) {
  const Record* record = record_of(stack);
  if (record == nullptr) return {};
  return {record->frames.data(), record->depth};
}

std::uint64_t fingerprint_of(StackId stack) {
  const Record* record = record_of(stack);
  return record != nullptr ? record->hash : 0;
}

Text describe(StackId stack, std::size_t most_frames) {
  const std::span<const Frame> frames = frames_of(stack);
  Text text;
  if (frames.empty()) text << "an unknown place";
  for (const Frame frame : frames.first(std::min(frames.size(), most_frames))) {
    if (!text.empty()) text << " < ";
    if (const std::optional<ModuleId> module = frame.module()) {
      std::string_view name = module_at(*module).path();
      name.remove_prefix(name.rfind('/') + 1);
      text << Untrusted{name} << '+';
    }
    text << Hex{frame.offset()};
  }
  return text;
}

std::size_t stack_id_limit() { return limit; }

void forget_stacks() {
  buckets.wipe();
  first_valid = limit;
  first_free = 0;
}

}  // namespace gleaner::sampling
