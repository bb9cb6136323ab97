// What must be done around a call that changes the process: its memory, its identity or its
// sandbox. One table, by system call number, serves both the libc wrappers and syscall().
#pragma once

#include <array>

#include "lib/base/function_ref.h"

namespace gleaner::interpose {

using Arguments = std::array<long, 6>;

// `call()` has the effect of the system call `number`, and fails in libc's way.
long change_process(long number, const Arguments& arguments, FunctionRef<long()> call);

}  // namespace gleaner::interpose
