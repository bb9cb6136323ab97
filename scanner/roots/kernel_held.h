// Copies of pointers that the program has handed to the kernel, which will hand them back later.
// The wrappers record them, from any thread, and the collector scans them as roots.
#pragma once

#include <sys/epoll.h>

#include "scanner/mark/exactness.h"
#include "scanner/roots/careful_reader.h"

namespace gleaner::roots {

// Each value stays until it is replaced under the same key, perhaps with zero.
void note_epoll_change(int epoll, int operation, int file, const epoll_event* event);
void hold_for_timer(Address timer, Address value);
void hold_for_queue(int queue, Address value);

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
