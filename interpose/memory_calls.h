// The rows of process_calls.h's table for the calls that map, protect, lock or advise memory.
#pragma once

#include "interpose/process_calls.h"

namespace gleaner::interpose {

// Any other call is just made.
long change_memory(long number, const Arguments& arguments, Call call);

}  // namespace gleaner::interpose
