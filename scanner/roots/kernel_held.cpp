#include "scanner/roots/kernel_held.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <tuple>

#include "lib/base/bits.h"
#include "lib/base/fields.h"
#include "lib/base/relaxed.h"
#include "lib/heap/layout.h"
#include "lib/os/clock.h"
#include "lib/os/pointer_filter.h"
#include "scanner/mark/heap_pointers.h"
#include "scanner/roots/open_files.h"

namespace gleaner::roots {
namespace {

bool may_be_pointer(Address value) {
  return heap::heap_range().contains(value & cpu::kAddressMask);
}

// A map from keys to values that takes no lock. A key keeps its place for good: the keys in use are
// descriptors and ids, which the kernel hands out again and again.
class HeldValues {
 public:
  // Returns the value that was there.
  Address set(Address key, Address value) {
    Entry* entry = find(key, may_be_pointer(value));
    return entry != nullptr ? entry->value.exchange(value) : 0;
  }
  Address get(Address key) {
    const Entry* entry = find(key, false);
    return entry != nullptr ? entry->value.load() : 0;
  }

  [[nodiscard]] Range memory() const {
    return Range::sized(address_of(entries_.data()), used_ * sizeof(Entry));
  }

 private:
  // Every level in use is scanned whole, in the pause too. More probes fill a level further, and
  // slow each call.
  static constexpr std::size_t kFirstLevel = 256;
  static constexpr std::size_t kProbes = 8;

  struct Entry {
    std::atomic<Address> key;  // Inverted, so that none is zero or looks like a pointer.
    std::atomic<Address> value;
  };

  // Each level is a table of its own, four times the last. A key takes the first room it finds.
  Entry* find(Address key, bool may_add) {
    const Address hash = key * kGoldenRatio;
    for (std::size_t first = 0, size = kFirstLevel;
         may_add ? entries_.ensure(first + size) : first + size <= entries_.capacity();
         first += size, size *= 4) {
      for (std::size_t probe = 0; probe < kProbes; ++probe) {
        Entry& entry = entries_[first + ((hash >> 32) + probe) % size];
        Address found = entry.key;
        if (found == 0 && !may_add) return nullptr;
        if (found == 0 && entry.key.compare_exchange_strong(found, ~key)) found = ~key;
        if (found != ~key) continue;
        raise_to(used_, first + size);
        return &entry;
      }
    }
    return nullptr;
  }

  os::Table<Entry> entries_{std::size_t{1} << 28};
  std::atomic<std::size_t> used_{0};
};

// The last pointers that were added. It takes no lock.
class RecentPointers {
 public:
  // Twice what a pipe holds. Each may keep a leak in memory for a while.
  static constexpr std::size_t kPlaces = 16384;

  void add(Address pointer) { places_[added_.fetch_add(1) % kPlaces] = pointer; }
  // It is quick if pointers leave in the order in which they came.
  bool remove(Address pointer) {
    const std::size_t used = places_used();
    const std::size_t first = next_to_leave_.get();
    for (std::size_t step = 0; step < used; ++step) {
      const std::size_t index = (first + step) % used;
      Address expected = pointer;
      if (places_[index] == pointer && places_[index].compare_exchange_strong(expected, 0)) {
        next_to_leave_.set(index + 1);
        return true;
      }
    }
    return false;
  }
  void clear() { std::fill_n(places_.begin(), places_used(), 0); }

  [[nodiscard]] std::size_t ever_added() const { return added_.get(); }
  [[nodiscard]] Range memory() const {
    return Range::sized(address_of(places_.data()), places_used() * sizeof(Address));
  }

 private:
  [[nodiscard]] std::size_t places_used() const { return std::min(added_.get(), kPlaces); }

  std::array<std::atomic<Address>, kPlaces> places_{};
  Relaxed<std::size_t> added_;
  Relaxed<std::size_t> next_to_leave_;
};

constinit HeldValues held;
constinit RecentPointers in_transit;
constinit RecentPointers replaced_in_epoll;
constinit std::size_t replaced_before_review = 0;
constinit Nanos next_review = 0;

// The top two bits of a key tell its kind.
Address epoll_key(int epoll, int file) {
  return Address{static_cast<unsigned>(epoll)} << 31 | static_cast<unsigned>(file);
}

// A registration's line reads "tfd: 7 events: 19 data: 4cc200001000 ...".
void keep_unrecorded_values_of(int epoll) {
  std::ignore = facts_of(epoll).for_each_line([&](std::string_view line) {
    Fields fields(line);
    if (fields.word() != "tfd:") return;
    const auto file = static_cast<int>(fields.number());
    const Address value = fields.skip(3).number(16);
    if (may_be_pointer(value) && value != held.get(epoll_key(epoll, file))) {
      replaced_in_epoll.add(value);
    }
  });
}

template <typename Visit>
void for_each_pointer_in(const void* data, std::size_t size, Visit visit) {
  // No pipe or socket holds more than this, so what came before it has been read.
  constexpr std::size_t kMostInTransit = 4 * kMiB;
  const Address end = address_of(data) + size;
  for_each_heap_pointer({end - std::min(size, kMostInTransit), end}, visit);
}

}  // namespace

void note_epoll_change(int epoll, int operation, int file, const epoll_event* event) {
  const bool removes = operation == EPOLL_CTL_DEL;
  const Address value = removes ? 0 : event->data.u64;
  const Address before = held.set(epoll_key(epoll, file), value);
  // A change counts too: two threads need not note theirs in the order in which they made them.
  if (scanner::missed_pointer_does_harm && !removes && before != value && may_be_pointer(before)) {
    replaced_in_epoll.add(before);
  }
}

// Whatever is cleared had been replaced by then, so the listings that follow show if it lives on.
void review_replaced_epoll_values() {
  // An epoll instance stands still while it is listed, so reviews get one part in this of the time.
  constexpr int kTimeShare = 100;
  const std::size_t waiting = replaced_in_epoll.ever_added() - replaced_before_review;
  const Nanos start = os::now();
  if (waiting == 0 || (start < next_review && waiting < RecentPointers::kPlaces / 2)) return;
  replaced_before_review += waiting;
  replaced_in_epoll.clear();
  for_each_open_file([](int file) {
    if (kind_of_file(file) == FileKind::kEpoll) keep_unrecorded_values_of(file);
  });
  next_review = start + (os::now() - start) * kTimeShare;
}

void hold_for_timer(Address timer, Address value) {
  held.set(Address{1} << 62 | (timer & cpu::kAddressMask), value);
}

void hold_for_queue(int queue, Address value) {
  held.set(Address{2} << 62 | static_cast<unsigned>(queue), value);
}

void hold_in_transit(const void* data, std::size_t size) {
  for_each_pointer_in(data, size, [](Address pointer) { in_transit.add(pointer); });
}

// One that arrives before its sender has recorded it only stays longer.
void note_arrival(const void* data, std::size_t size) {
  // A search that fails reads every place, and data from elsewhere may be full of pointers.
  int searches_to_waste = 4;
  for_each_pointer_in(data, size, [&](Address pointer) {
    if (searches_to_waste > 0 && !in_transit.remove(pointer)) --searches_to_waste;
  });
}

void scan_kernel_held(Scan scan) {
  for (const Range memory : {held.memory(), in_transit.memory(), replaced_in_epoll.memory()}) {
    scan(memory);
  }
}

}  // namespace gleaner::roots
