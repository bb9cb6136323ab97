// The pointer filter for those who need no marker. Any thread may use it, on little stack.
#pragma once

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner {

void for_each_heap_pointer(Range memory, FunctionRef<void(Address)> visit);

}  // namespace gleaner
