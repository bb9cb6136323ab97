// The library's containers. They live in the metadata zone, and never move or call malloc.
#pragma once

#include <atomic>

#include "lib/os/memory.h"

namespace gleaner::os {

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
