// Follows io_uring and aio through syscall(). See scanner/roots/queues.h.
#pragma once

#include "interpose/process_calls.h"

namespace gleaner::interpose {

// For the calls of io_uring and aio, mmap and munmap. `call()` makes it, and fails in libc's way.
long follow_queues(long number, const Arguments& arguments, FunctionRef<long()> call);

// io_uring_enter. `call()` makes it with `arguments` as they then are.
long enter_ring(Arguments& arguments, FunctionRef<long()> call);

}  // namespace gleaner::interpose
