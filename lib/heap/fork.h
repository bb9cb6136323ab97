// Holds every lock of the heap's across a fork, so that the child finds none half-way.
//
// Invariant [whole-before-page-heap]: the holder of a class's lock asks for the page heap's only
// when no change of its own is half made.
#pragma once

namespace gleaner::heap {

// A signal handler may fork. A lock that its own thread holds is left to the interrupted code.
void lock_for_fork();

// In both processes. What the other threads had cached stays with them in the child: they may have
// been half-way through a refill.
void unlock_after_fork();

// Whether this thread was inside the heap, with a lock, when a signal handler interrupted it.
bool holds_a_lock();

}  // namespace gleaner::heap
