#include "lib/os/table.h"

#include <cstring>

#include "lib/base/settle.h"

namespace gleaner::os {

// Takes no lock, since a stopped thread or a fork may catch another grower at any point. The sizes
// form a fixed series, so that a step that is already mapped was mapped whole, by one of us.
bool Region::grow(std::size_t bytes) {
  // A larger step takes fewer calls, and more of an address limit for every table.
  constexpr std::size_t kLeastStep = 256 * kKiB;
  const std::size_t most =
      std::min(align_up(most_bytes_, system_page_size()), metadata_zone().size() / 4);
  if (bytes > most) return false;
  const Address start = settle(start_, [&] { return claim_addresses(most); });
  for (std::size_t size = size_; size < bytes; size = size_) {
    const std::size_t next = std::min(most, size + align_up(size / 4 + 1, kLeastStep));
    const long result = map_new({start + size, start + next});
    if (result != 0 && result != -EEXIST) return false;
    // Tables are touched sparsely, so a kernel that gives huge pages unasked would bloat them.
    if (result == 0) advise({start + size, start + next}, MADV_NOHUGEPAGE);
    size_.compare_exchange_strong(size, next);
  }
  return true;
}

void Region::wipe(std::size_t from_byte) {
  const Range range{start() + from_byte, start() + size()};
  if (range.empty()) return;
  // Locked memory cannot be given back.
  if (!advise(range, MADV_DONTNEED)) std::memset(pointer_to(range.start), 0, range.size());
}

}  // namespace gleaner::os
