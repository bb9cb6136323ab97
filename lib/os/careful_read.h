// Reads this process's memory through the kernel, so that a bad address is an error and no fault.
#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>

#include "lib/os/system_call.h"

namespace gleaner::os {

// Copies `pieces` one after another, up to the first page that cannot be read. Returns the bytes
// copied, or a negated error. `thread` is any living thread: the process id names a dead one once
// the main thread has exited.
inline long copy_pieces(int thread, std::span<const iovec> pieces, void* into, std::size_t bytes) {
  const iovec whole{into, bytes};
  return call(SYS_process_vm_readv, thread, &whole, 1, pieces.data(), pieces.size(), 0);
}

// Copies as much of the start of `memory` as can be read, and returns how much that was.
std::size_t copy_readable(Range memory, void* into);

template <typename T>
std::optional<T> read_if_readable(Address address) {
  T value{};
  if (copy_readable(Range::sized(address, sizeof value), &value) != sizeof value) return {};
  return value;
}

}  // namespace gleaner::os
