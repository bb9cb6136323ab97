// Reads memory that the program may unmap, truncate or protect at any moment, by having the kernel
// copy it. Only the collector uses one, and only one at a time.
#pragma once

#include <sys/uio.h>

#include <array>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"
#include "lib/os/page_scan.h"

namespace gleaner::roots {

// Is given a copy of some memory to look for pointers in.
using Scan = FunctionRef<void(Range)>;

enum class Backing { kAnonymous, kPrivateFile, kSharedMemory, kSharedFile };

// Visits the pages of `memory` that may hold anything that the program has written, or more.
// Returns false if it cannot tell, having visited nothing for certain.
bool for_each_used_page(Range memory, Backing backing, FunctionRef<void(Range)> visit,
                        os::PagemapWindow* window = nullptr);

class CarefulReader {
 public:
  explicit CarefulReader(Scan scan) : scan_(scan) {}

  // Reads are batched, so the scan may come later.
  void read(Range memory);
  void read_used_pages(Range memory, Backing backing, bool readable);

  // False if something that may hold pointers could not be read.
  bool finish();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  void enqueue(Range memory);
  void flush();
  void read_by_force(Range piece);

  Scan scan_;
  os::PagemapWindow window_;
  Range open_;
  std::array<iovec, 128> pieces_{};
  std::size_t piece_count_ = 0;
  std::size_t queued_bytes_ = 0;
  std::size_t bytes_ = 0;
  bool whole_ = true;
};

}  // namespace gleaner::roots
