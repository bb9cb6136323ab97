// What must be done around a call that changes the process: its memory, its identity or its
// sandbox. One table, by system call number, serves both the libc wrappers and syscall().
#pragma once

#include <array>

#include "lib/base/function_ref.h"

namespace gleaner::interpose {

using Arguments = std::array<long, 6>;
// It has the effect of a system call, and fails in libc's way.
using Call = FunctionRef<long()>;

long change_process(long number, const Arguments& arguments, Call call);

// With no cycle under way.
long between_cycles(Call call);

}  // namespace gleaner::interpose
