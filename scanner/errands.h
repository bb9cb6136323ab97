// What the program's threads have the collector's do between cycles.
#pragma once

#include <array>

#include "lib/base/address.h"

namespace gleaner::scanner {

// Starts the thread and waits until it has opened what it needs, while that is still possible.
void open_collector_files();

// The calling thread has changed its user, groups or capabilities, and ours must do the same.
// They keep what they have open, which they may no longer be allowed to open.
void repeat_on_collector(long number, const std::array<long, 5>& arguments);

// A thread that a stop has let go may wait long for a CPU, still inside our handler. This returns
// once every thread has left the handlers of earlier stops.
void await_end_of_stops();

// Before the program sets the protection, locking or advice of `memory`, which may lie anywhere.
// Its pages in the heap become custom, and anonymous if they were ever parked.
void leave_to_program(Range memory);

// No cycle runs and no thread is armed while one of these exists. Our threads keep their files,
// which after chroot they could not open again.
class [[nodiscard]] CollectorAtRest {
 public:
  CollectorAtRest();
  CollectorAtRest(const CollectorAtRest&) = delete;
  ~CollectorAtRest();
};

// For the collector, between cycles: runs the errand that waits, if one does.
void run_errand();

}  // namespace gleaner::scanner
