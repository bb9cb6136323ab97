// The one door to CPU-specific code. Each CPU has a folder, whose files offer the same names.
#pragma once

#include "lib/os/context.h"
#include "lib/os/pointer_filter.h"

#if defined(__x86_64__) && defined(__linux__)
#include "lib/os/x86_64/bytes.h"
#include "lib/os/x86_64/machine.h"
#include "lib/os/x86_64/unwinding.h"
#elif defined(__AARCH64EL__) && defined(__linux__)
#include "lib/os/aarch64/bytes.h"
#include "lib/os/aarch64/machine.h"
#include "lib/os/aarch64/unwinding.h"
#else
#error "gleaner runs on Linux on x86-64 and aarch64"
#endif
