// Copies of pointers that the program has handed to the kernel, which will hand them back later.
// The wrappers record them, from any thread, and the collector scans them as roots.
#pragma once

#include <sys/epoll.h>

#include <atomic>

#include "scanner/mark/exactness.h"
#include "scanner/roots/careful_reader.h"

namespace gleaner::roots {

// Each value stays until it is replaced under the same key, perhaps with zero.
void note_epoll_change(int epoll, int operation, int file, const epoll_event* event);
void hold_for_timer(Address timer, Address value);
void hold_for_queue(int queue, Address value);

// A registration outlives its descriptor while the file is open elsewhere, and the number may be
// registered again meanwhile. So a value that is replaced stays a root until the collector calls
// this, which asks the kernel whether it still has it.
void review_replaced_epoll_values();

// glibc has sent the kernel the address of a block of its own, which no wrapper can learn.
inline constinit std::atomic<bool> message_queue_hides_pointer{false};

// Looking into every write is worth its cost only where the mark must be exact.
inline bool tracks_transit() {
  return scanner::mark_must_be_exact || scanner::missed_pointer_does_harm;
}

// Bytes on their way through a pipe, a socket or a signal queue. Any pointers in them are kept
// until they are seen to arrive, or until many more have followed.
void hold_in_transit(const void* data, std::size_t size);
void note_arrival(const void* data, std::size_t size);

void scan_kernel_held(Scan scan);

}  // namespace gleaner::roots
