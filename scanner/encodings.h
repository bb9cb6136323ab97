// Pointers that libraries store in another form, but exactly, so that they can be decoded.
#pragma once

#include "scanner/mark_table.h"

namespace gleaner::scanner {

// Looks at the aligned words that begin in the `bytes` from `from`, within `memory`. Appends the
// addresses that they may stand for to `found`, at most four for each, and returns its new end.
Address* find_encoded(Range memory, Address from, std::size_t bytes, const MarkTable& table,
                      Address* found);

}  // namespace gleaner::scanner
