// What our copy of libunwind gets instead of libc. It has one caller at a time, and reads memory
// only through us, so it needs no lock, signal mask or descriptor, and makes no system call.
#pragma once

#include <string_view>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"
#include "lib/sampling/exclusive.h"

namespace gleaner::sampling {

Address import_for_unwinder(std::string_view name);

// Returns false if `work` was cut off because libunwind aborted, or called what it has not been
// given.
bool call_unwinder(const Exclusive& exclusive, FunctionRef<void()> work);

}  // namespace gleaner::sampling
