// Reads requests, completions and registrations as the kernel will, and keeps a queue's holds in
// step. The caller has the queue locked. Whatever is not understood loses the queue.
#pragma once

#include <cstring>
#include <optional>

#include "lib/os/careful_read.h"
#include "scanner/roots/async_io.h"

namespace gleaner::interpose {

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

bool is_understood(const io_uring_params& layout);
// How much of a part must be mapped.
std::size_t size_of_part(const io_uring_params& layout, roots::Queue::Part part);

// Releases what has completed. With `submitting`, it then holds what has been published.
void update_ring(roots::Queue& ring, bool submitting);
// False for an io_uring_register that leaves nothing of the program's with the kernel.
bool registration_matters(unsigned operation);
void note_registration(roots::Queue& ring, unsigned operation, Address argument, unsigned count,
                       long result);

// Empty if it is not laid out as we know it.
Range memory_of_context(Address context);
void release_completed_blocks(roots::Queue& context);
// Returns how many it could read.
long hold_control_blocks(roots::Queue& context, Address list, long count);
void release_control_blocks(roots::Queue& context, Address list, Range indices);

}  // namespace gleaner::interpose
