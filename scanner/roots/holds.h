// Values that stay roots until their key is released. One thread at a time changes it. Nothing ever
// moves, so the collector may read it at any moment, even with that thread stopped half-way.
#pragma once

#include <span>
#include <utility>

#include "lib/base/bits.h"
#include "lib/base/relaxed.h"
#include "lib/os/table.h"

namespace gleaner::roots {

class Holds {
 public:
  struct Entry {
    Address key;
    Address value;  // Zero in the entry that heads a key's list.
    std::uint64_t count;
    std::uint32_t next_in_bucket;  // Or the next free entry.
    std::uint32_t next_of_key;
  };

  // One more release is needed to let `key` go. These two return false if there is no room.
  [[nodiscard]] bool expect(Address key) {
    const std::uint32_t head = find_or_add(key, 0);
    if (head != 0) ++entries_[head].count;
    return head != 0;
  }
  // `key` must be expected.
  [[nodiscard]] bool add(Address key, Address value) {
    if (*link_to(key, value) != 0) return true;
    const std::uint32_t added = find_or_add(key, value);
    if (added == 0) return false;
    entries_[added].next_of_key = std::exchange(entries_[*link_to(key, 0)].next_of_key, added);
    return true;
  }

  [[nodiscard]] bool expects(Address key) const { return !empty() && *link_to(key, 0) != 0; }

  // Requests that share a key cannot be told apart, so all their values stay until the last ends.
  bool release(Address key) {
    std::uint32_t index = empty() ? 0 : *link_to(key, 0);
    if (index == 0) return false;
    if (--entries_[index].count > 0) return true;
    while (index != 0) {
      const Entry gone = entries_[index];
      *link_to(key, gone.value) = gone.next_in_bucket;
      entries_[index] = {0, 0, 0, std::exchange(free_, index), 0};
      size_.set(size_.get() - 1);
      index = gone.next_of_key;
    }
    return true;
  }

  void clear() {
    used_ = free_ = 0;
    size_.set(0);
    entries_.wipe();
    buckets_.wipe();
  }

  [[nodiscard]] bool empty() const { return size_.get() == 0; }
  // Free ones hold no key and no value.
  [[nodiscard]] std::span<const Entry> entries() const {
    const std::uint32_t used = used_;
    if (used == 0) return {};
    return {entries_.data() + 1, used};
  }

 private:
  // Eight times the deepest ring that the kernel grants. Full, it takes 8 MiB.
  static constexpr std::size_t kMostEntries = std::size_t{1} << 18;
  static constexpr int kBucketBits = 13;

  // The link that holds the entry's index, or the zero that ends its bucket.
  [[nodiscard]] std::uint32_t* link_to(Address key, Address value) const {
    std::uint32_t* link = &buckets_[(key + value * 31) * kGoldenRatio >> (64 - kBucketBits)];
    while (*link != 0 && (entries_[*link].key != key || entries_[*link].value != value)) {
      link = &entries_[*link].next_in_bucket;
    }
    return link;
  }

  std::uint32_t find_or_add(Address key, Address value) {
    if (!buckets_.ensure(1 << kBucketBits)) return 0;
    std::uint32_t* link = link_to(key, value);
    if (*link != 0) return *link;
    if (free_ == 0 && !entries_.ensure(used_ + 2)) return 0;
    *link = free_ != 0 ? std::exchange(free_, entries_[free_].next_in_bucket) : ++used_;
    entries_[*link] = {key, value, 0, 0, 0};
    size_.set(size_.get() + 1);
    return *link;
  }

  os::Table<Entry> entries_{kMostEntries};  // Index 0 means none.
  os::Table<std::uint32_t> buckets_{1 << kBucketBits};
  std::atomic<std::uint32_t> used_{0};
  std::uint32_t free_ = 0;
  Relaxed<std::uint32_t> size_;
};

}  // namespace gleaner::roots
