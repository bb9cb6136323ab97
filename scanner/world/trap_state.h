// A thread is *armed* while its system calls trap, for the mprotect barrier's sake.
//
// Invariant [traps-never-blocked]: an armed thread never has SIGSEGV or SIGSYS blocked, or the
// kernel would kill the process at its next trap. What the program asked for is kept here, and
// put back when the thread is disarmed. Every function runs in a handler of the thread concerned.
#pragma once

#include "lib/os/signals.h"

namespace gleaner::world {

inline constexpr os::SignalSet kTrapSignals = os::signal_bit(SIGSEGV) | os::signal_bit(SIGSYS);

bool is_armed();

// The trap signals that the program believes to be blocked.
os::SignalSet hidden_mask();
void add_to_hidden_mask(os::SignalSet mask);

// `context` is the one that the handler will return to.
[[nodiscard]] bool arm(cpu::Context context);
void disarm(cpu::Context context);

// For an armed thread about to resume `context`, whose mask is the one that the program wants.
void adapt_for_traps(cpu::Context context);

// Not for a handler: comes before blocking signals, after which a fault on a protected stack would
// be fatal.
void make_stack_safe();

// A thread may run on a stack in the heap, where a fault's frame could not be written. So arming
// lends a signal stack, for life, to each thread that has none.
// The collector calls these two around an arming stop.
[[nodiscard]] bool provide_signal_stacks(std::size_t threads);
void recover_signal_stacks();

// The lent stack that holds `address`, if one does.
Range lent_stack_around(Address address);

// For what sigaltstack has reported, or null.
void hide_lent_stack(stack_t* reported);

}  // namespace gleaner::world
