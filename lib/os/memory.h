// Mapping and releasing pages, and the zone of addresses where all of gleaner's memory lives.
#pragma once

#include <sys/auxv.h>
#include <sys/mman.h>

#include <atomic>
#include <string_view>

#include "lib/base/address.h"
#include "lib/base/units.h"
#include "lib/os/futex.h"

namespace gleaner::os {

inline constexpr std::size_t kMaxHeapBytes = 1024 * kGiB;

// The kernel's, which on aarch64 may be 16 or 64 KiB.
inline std::size_t system_page_size() {
  return cpu::kLargestPageSize == kPageSize ? kPageSize : getauxval(AT_PAGESZ);
}

// The kernel would round any other range up, over a neighbour's bytes. So the functions below
// refuse it.
inline bool is_whole_pages(Range range) {
  return cpu::kLargestPageSize == kPageSize || (range.start | range.end) % system_page_size() == 0;
}

// What is wrong with this kernel's memory for the collector, if anything. The allocator copes.
std::string_view obstacle_to_collecting();

// Nothing is reserved: an address limit would count a reservation, and the kernel never picks
// these addresses by itself. Each part is mapped as it grows.
Address heap_start();

// Everything of ours but the heap and the library's own data. It lies just below the heap.
Range metadata_zone();

// Gives out addresses in that zone, not yet mapped.
Address claim_addresses(std::size_t bytes);

// Maps zeros where nothing is mapped. Returns 0 or a negated error; EEXIST if something is.
long map_new(Range range);

// Whether the kernel's overcommit policy would let glibc have this much in one piece.
bool would_grant(std::size_t bytes);

// Maps zeros over whatever is there.
bool map_over(Range range);

// Moves the pages of `from` over those at `to`, and leaves zeros. Since Linux 6.17 a failure may
// come after some have moved. The rest of `to` may have become zeros.
bool move_pages(Range from, Address to);

inline bool advise(Range range, int advice) {
  return is_whole_pages(range) && call(SYS_madvise, range.start, range.size(), advice) == 0;
}

inline bool protect(Range range, int access) {
  return is_whole_pages(range) && call(SYS_mprotect, range.start, range.size(), access) == 0;
}

// Zeroed memory that grows in place, so that readers need no lock. Any thread may grow it.
class Region {
 public:
  constexpr explicit Region(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  [[nodiscard]] bool ensure(std::size_t bytes) { return bytes <= size() || grow(bytes); }

  // Acquire pairs with the store in grow(): whoever sees a size may use the start.
  [[nodiscard]] std::size_t size() const { return size_.load(std::memory_order_acquire); }
  [[nodiscard]] Address start() const { return start_.load(std::memory_order_relaxed); }

  // Gives the pages back. They read as zeros again.
  void wipe(std::size_t from_byte = 0);

 private:
  bool grow(std::size_t bytes);

  std::size_t most_bytes_;
  std::atomic<Address> start_{0};
  std::atomic<std::size_t> size_{0};
};

// An array in a Region, for elements that are valid when all zeros.
template <typename T>
class Table {
 public:
  constexpr explicit Table(std::size_t most) : region_(most * sizeof(T)) {}

  [[nodiscard]] bool ensure(std::size_t count) { return region_.ensure(count * sizeof(T)); }
  [[nodiscard]] std::size_t capacity() const { return region_.size() / sizeof(T); }
  [[nodiscard]] T* data() const { return pointer_to<T>(region_.start()); }
  T& operator[](std::size_t index) const { return data()[index]; }
  void wipe() { region_.wipe(); }

 private:
  Region region_;
};

// A Table that is filled from the front, by one thread at a time.
template <typename T>
class List {
 public:
  constexpr explicit List(std::size_t most) : table_(most) {}

  [[nodiscard]] bool push(const T& value) {
    if (!table_.ensure(size_ + 1)) return false;
    table_[size_++] = value;
    return true;
  }
  void truncate(std::size_t size) { size_ = size; }
  void clear() { size_ = 0; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] T* begin() const { return table_.data(); }
  [[nodiscard]] T* end() const { return table_.data() + size_; }
  T& operator[](std::size_t index) const { return table_[index]; }

 private:
  Table<T> table_;
  std::size_t size_ = 0;
};

}  // namespace gleaner::os
