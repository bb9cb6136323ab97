// Where in the heap a new span goes.
#pragma once

#include "lib/heap/page_heap.h"
#include "lib/heap/span.h"

namespace gleaner::heap {

// No lock may be held. Returns an empty range if memory is exhausted.
Range memory_for_span(BinId bin, const PageHeap::Request& request);

}  // namespace gleaner::heap
