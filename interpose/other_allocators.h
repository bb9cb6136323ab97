// A program that is linked with tcmalloc or mimalloc may mix that allocator's own functions with
// malloc and free, which were the same until we took their place. So each block is sent to its
// owner.
//
// We export none of those functions, since programs look for them to learn which allocator they
// have.
#pragma once

#include "lib/base/address.h"

namespace gleaner::interpose {

// At start-up, before any block of ours exists.
void meet_other_allocator();

// For an address outside our heap. Returns false unless it is a block of that allocator's.
bool free_in_other_allocator(Address block);

}  // namespace gleaner::interpose
