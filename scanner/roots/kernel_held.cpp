#include "scanner/roots/kernel_held.h"

#include <array>
#include <atomic>

#include "lib/base/bits.h"
#include "lib/base/relaxed.h"
#include "lib/heap/layout.h"
#include "lib/os/pointer_filter.h"
#include "scanner/mark/heap_pointers.h"

namespace gleaner::roots {
namespace {

// A map from keys to values that takes no lock. A key keeps its place for good: the keys in use are
// descriptors and ids, which the kernel hands out again and again.
class HeldValues {
 public:
  void set(Address key, Address value) {
    const bool matters = heap::heap_range().contains(value & cpu::kAddressMask);
    const Address hash = key * kGoldenRatio;
    // Each level is a table of its own, four times the last. A key takes the first room it finds.
    for (std::size_t first = 0, size = kFirstLevel;
         matters ? entries_.ensure(first + size) : first + size <= entries_.capacity();
         first += size, size *= 4) {
      for (std::size_t probe = 0; probe < kProbes; ++probe) {
        Entry& entry = entries_[first + ((hash >> 32) + probe) % size];
        Address found = entry.key;
        if (found == 0 && !matters) return;
        if (found == 0 && entry.key.compare_exchange_strong(found, ~key)) found = ~key;
        if (found != ~key) continue;
        entry.value = value;
        raise_to(used_, first + size);
        return;
      }
    }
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

  os::Table<Entry> entries_{std::size_t{1} << 28};
  std::atomic<std::size_t> used_{0};
};

// Twice what a pipe holds. Each may keep a leak in memory for a while.
constexpr std::size_t kTransitPlaces = 16384;

constinit HeldValues held;
constinit std::array<std::atomic<Address>, kTransitPlaces> in_transit{};
constinit Relaxed<std::size_t> transit_count;
constinit Relaxed<std::size_t> next_to_arrive;

template <typename Visit>
void for_each_pointer_in(const void* data, std::size_t size, Visit visit) {
  // No pipe or socket holds more than this, so what came before it has been read.
  constexpr std::size_t kMostInTransit = 4 * kMiB;
  const Address end = address_of(data) + size;
  for_each_heap_pointer({end - std::min(size, kMostInTransit), end}, visit);
}

}  // namespace

// The top two bits of a key tell its kind.
void note_epoll_change(int epoll, int operation, int file, const epoll_event* event) {
  held.set(Address{static_cast<unsigned>(epoll)} << 31 | static_cast<unsigned>(file),
           operation == EPOLL_CTL_DEL ? 0 : event->data.u64);
}

void hold_for_timer(Address timer, Address value) {
  held.set(Address{1} << 62 | (timer & cpu::kAddressMask), value);
}

void hold_for_queue(int queue, Address value) {
  held.set(Address{2} << 62 | static_cast<unsigned>(queue), value);
}

void hold_in_transit(const void* data, std::size_t size) {
  for_each_pointer_in(data, size, [](Address pointer) {
    in_transit[transit_count.fetch_add(1) % kTransitPlaces] = pointer;
  });
}

void note_arrival(const void* data, std::size_t size) {
  // A search that fails reads every place, and data from elsewhere may be full of pointers.
  int searches_to_waste = 4;
  for_each_pointer_in(data, size, [&](Address pointer) {
    if (searches_to_waste == 0) return;
    // Most arrive in the order in which they were sent. One that arrives before its sender has
    // recorded it only stays longer.
    const std::size_t places = std::min(transit_count.get(), kTransitPlaces);
    const std::size_t first = next_to_arrive.get();
    for (std::size_t step = 0; step < places; ++step) {
      const std::size_t index = (first + step) % places;
      Address expected = pointer;
      if (in_transit[index] == pointer && in_transit[index].compare_exchange_strong(expected, 0)) {
        return next_to_arrive.set(index + 1);
      }
    }
    --searches_to_waste;
  });
}

void scan_kernel_held(Scan scan) {
  scan(held.memory());
  scan(Range::sized(address_of(in_transit.data()),
                    std::min(transit_count.get(), kTransitPlaces) * sizeof(Address)));
}

}  // namespace gleaner::roots
