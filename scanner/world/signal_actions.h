// The program's signal handlers, once the collector has begun.
//
// Until then the kernel holds them untouched. Afterwards each runs behind a trampoline, which
// counts it for the wrapped calls and keeps [traps-never-blocked], and reads back as installed.
#pragma once

#include "lib/os/signals.h"

namespace gleaner::world {

// Runs with every signal blocked. Returns false to pass the signal on to the program.
using FirstRefusal = bool (*)(siginfo_t& info, cpu::Context context);

// At start-up.
void note_code_of_libc(Range code);

// Gives us the first look at `signal`, from the next adopt_handlers() on.
void claim_signal(int signal, FirstRefusal look);

// The kernel drops a signal whose frame it cannot write. So from the next adopt_handlers() on,
// every frame goes to the signal stack first, and moves to the thread's own once `hold` has made
// that safe.
void expect_protected_stacks(void (*hold)(cpu::Context));

// From now on only a handler that asks for the signal stack gets it, which rules out the mprotect
// barrier. The collector must be at rest.
void distrust_signal_stacks();
bool signal_stacks_are_trusted();

// Puts the trampoline before any handler that lacks it. Some are installed behind our back.
void adopt_handlers();
void adopt_handler(int signal);
bool handlers_are_adopted();

// rt_sigaction, as the program should see it.
long swap_program_action(int signal, const os::SignalAction* next, os::SignalAction* before);

// What the program installed, given what the kernel said.
os::SignalAction as_the_program_knows(int signal, const os::SignalAction& in_kernel);

// For a stop: whether the interrupted call is about to restart. It should end with EINTR after all
// if a handler of the program's that asks for that runs first.
bool note_restarting_call(cpu::Context context);
// For a trap: such a call is being made again.
void note_trapped_call();

// Queues the signal again for this thread.
void resend(siginfo_t& info);

void signal_actions_after_fork();

}  // namespace gleaner::world
