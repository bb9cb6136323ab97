// Reads the requests, completions and registrations of io_uring as the kernel will, and keeps a
// ring's holds in step. The caller has the ring locked. Whatever is not understood loses the ring.
#pragma once

#include "scanner/roots/queues.h"

namespace gleaner::interpose {

bool is_understood(const io_uring_params& layout);
// How much of a part must be mapped.
std::size_t size_of_part(const io_uring_params& layout, roots::Queue::Part part);

// Releases what has completed. With `submitting`, it then holds what has been published.
void update_ring(roots::Queue& ring, bool submitting);
// False for an io_uring_register that leaves nothing of the program's with the kernel.
bool registration_matters(unsigned operation);
void note_registration(roots::Queue& ring, unsigned operation, Address argument, unsigned count,
                       long result);
// The memory that such a call asks the kernel to pin.
void for_each_buffer(unsigned operation, Address argument, unsigned count,
                     FunctionRef<void(Range)> visit);

}  // namespace gleaner::interpose
