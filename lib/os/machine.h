// What is the same on every CPU, and the routines that each writes in assembly.
#pragma once

#include <cstddef>

#include "lib/base/address.h"

namespace gleaner {

// The only size that the collector works with. See os::system_page_size().
inline constexpr std::size_t kPageSize = 4096;

namespace cpu {

// Compiled code that has made a call finds its caller's frame from these three alone.
struct FrameRegisters {
  Address instruction;
  Address stack;
  Address base;
};

extern "C" {
// The return address of our signal handlers.
[[gnu::visibility("hidden")]] void gleaner_signal_return();

// clone(2), with `run(argument)` as the child's whole life. `tid` is set, and cleared at exit.
[[gnu::visibility("hidden")]] long gleaner_clone(unsigned long flags, Address stack, void* tid,
                                                 Address thread_pointer, void (*run)(void*),
                                                 void* argument);

// Calls `run(argument)` on the stack that ends at `top`.
[[gnu::visibility("hidden")]] void gleaner_call_on_stack(void* argument, void (*run)(void*),
                                                         Address top);
}

}  // namespace cpu
}  // namespace gleaner
