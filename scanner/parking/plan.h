// Which pages to park. Pure decisions, on a span that the caller has locked.
#pragma once

#include "lib/base/function_ref.h"
#include "lib/heap/span.h"

namespace gleaner::parking {

// Visits the runs of pages of `span` that hold leaks and nothing in use, and are not yet parked.
// With `thorough`, it does not wait for a span that nobody uses to fill up with leaks.
void for_each_white_run(const heap::Span& span, const heap::Census& census, bool thorough,
                        FunctionRef<void(Range)> visit);

// A parked run costs up to two mappings, so the fewer that remain of the budget, the longer a run
// must be. Returns the fewest bytes worth parking.
std::size_t shortest_run(std::size_t mappings_used, std::size_t budget);

}  // namespace gleaner::parking
