// The one door to CPU-specific code. A port adds a folder beside x86_64 and a line here.
#pragma once

#if defined(__x86_64__) && defined(__linux__)
#include "lib/os/x86_64/bytes.h"
#include "lib/os/x86_64/context.h"
#include "lib/os/x86_64/machine.h"
#include "lib/os/x86_64/pointer_filter.h"
#include "lib/os/x86_64/unwinding.h"
#else
#error "gleaner runs on Linux on x86-64"
#endif
