// The two ways to make pages of the heap read as zeros, and how to fill such pages.
#pragma once

#include "lib/base/address.h"

namespace gleaner::heap {

// `memory` is readable, and not empty.
bool is_zeros(Range memory);

// For anonymous pages. It leaves no more of them resident than were, unless they are few.
void zero_pages(Range memory);

// Replaces `pages`, whatever they are, with a new anonymous mapping.
bool make_plain(Range pages);
// Leaves out the pages of `from` that are zeros, so that they take no memory.
void copy_onto_zeros(Range from, Address to);

}  // namespace gleaner::heap
