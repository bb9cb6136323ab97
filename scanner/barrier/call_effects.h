// What a system call may write to. A table, in the form of a switch.
#pragma once

#include <array>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::barrier {

// Visits memory that covers every heap byte that the call may write before it returns. Returns
// false if that cannot be known, or if the call changes threads, mappings or signal handling.
[[nodiscard]] bool for_each_output(long number, const std::array<Address, 6>& arguments,
                                   FunctionRef<void(Range)> visit);

}  // namespace gleaner::barrier
