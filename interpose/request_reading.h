// What reading a request takes, whether it is for io_uring or for aio.
#pragma once

#include <sys/uio.h>

#include <climits>
#include <cstring>
#include <optional>

#include "lib/heap/layout.h"
#include "lib/os/careful_read.h"
#include "scanner/roots/queues.h"

namespace gleaner::interpose {

// A head, a tail or an index, in memory that is shared with the kernel.
inline std::uint32_t load_counter(Address counter) {
  return pointer_to<std::atomic<std::uint32_t>>(counter)->load();
}

// Reads arguments that may be as bad as the kernel is about to say. It tests a page only once.
class ArgumentReader {
 public:
  template <typename T>
  std::optional<T> read(Address address, std::size_t index = 0) {
    T value{};
    const Range memory = Range::sized(address + index * sizeof value, sizeof value);
    if (!memory.empty() && memory.within(readable_) == memory) {
      std::memcpy(&value, pointer_to(memory.start), sizeof value);
      return value;
    }
    if (os::copy_readable(memory, &value) != sizeof value) return std::nullopt;
    readable_ = memory.widened_to(kPageSize);
    return value;
  }

 private:
  Range readable_;
};

// Holds the heap's addresses among what it is given, under one key.
class Holder {
 public:
  Holder(roots::Queue& queue, roots::Holds& holds, Address key, bool counts = true)
      : queue_(queue), holds_(holds), key_(key) {
    if (counts && !holds.expect(key)) queue.lost.set(true);
  }
  static Holder replacing(roots::Queue& queue, roots::Holds& holds, Address key) {
    holds.release(key);
    return {queue, holds, key};
  }

  void any(Address value) {
    if (!queue_.lost.get() && !holds_.add(key_, value)) queue_.lost.set(true);
  }
  void word(Address value) {
    if (heap::heap_range().contains(value & cpu::kAddressMask)) any(value);
  }
  // The kernel copies the array, so the program need not keep it.
  void vector(ArgumentReader& reader, Address array, std::size_t count) {
    for (std::size_t index = 0; index < count && count <= IOV_MAX; ++index) {
      const auto piece = reader.read<iovec>(array, index);
      if (!piece) return;
      word(address_of(piece->iov_base));
    }
  }

 private:
  roots::Queue& queue_;
  roots::Holds& holds_;
  Address key_;
};

}  // namespace gleaner::interpose
