// What a system call may write to. A table, in the form of a switch.
#pragma once

#include <array>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::barrier {

// The block that `address` is in. In a span that is wholly parked, which has no record of its
// blocks and is protected all the same, it is the whole span.
Range writable_around(Address address);

// Visits memory that covers every heap byte that the call may write before it returns. Returns
// false if that cannot be known, or if the call changes threads, mappings or signal handling.
[[nodiscard]] bool for_each_output(long number, const std::array<Address, 6>& arguments,
                                   FunctionRef<void(Range)> visit);

}  // namespace gleaner::barrier
