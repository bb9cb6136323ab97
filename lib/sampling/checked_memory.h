// Reads at addresses that came from a stack or from unwind tables, either of which may be wrong.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "lib/os/careful_read.h"

namespace gleaner::sampling {

// It remembers the pages that it has asked the kernel about, so it must be short-lived.
class CheckedMemory {
 public:
  CheckedMemory() { pages_.fill(kNoPage); }

  void vouch_for(Address address) {
    pages_[next_++ % pages_.size()] = align_down(address, kPageSize);
  }

  [[nodiscard]] bool is_readable(Range memory) {
    if (memory.end < memory.start || memory.end > cpu::kHighestAddress) return false;
    for (Address page = align_down(memory.start, kPageSize); page < memory.end; page += kPageSize) {
      if (std::ranges::find(pages_, page) != pages_.end()) continue;
      if (char byte = 0; os::copy_readable(Range::sized(page, 1), &byte) == 0) return false;
      vouch_for(page);
    }
    return true;
  }

  template <typename T = Address>
  [[nodiscard]] std::optional<T> read(Address address) {
    if (!is_readable(Range::sized(address, sizeof(T)))) return std::nullopt;
    T value;
    std::memcpy(&value, pointer_to(address), sizeof value);
    return value;
  }

 private:
  static constexpr Address kNoPage = 1;

  std::array<Address, 8> pages_{};
  std::size_t next_ = 0;
};

}  // namespace gleaner::sampling
