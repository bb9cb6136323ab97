// Which heap pages the `mprotect` barrier has made read-only. Any thread may call in, from a signal
// handler too: the lock is only ever held with every signal blocked.
//
// Invariant [protected-only-while-armed]: no page is protected unless every thread is armed. A
// thread disarms only after it has seen is_protecting() false.
#pragma once

#include "lib/base/address.h"
#include "lib/base/units.h"
#include "lib/os/signals.h"

namespace gleaner::barrier {

// For the collector. `spare_mappings` is how many more the process may have.
void prepare_protection(std::size_t spare_mappings);
void start_protecting();
bool protect_dirty_pages();
bool list_unprotected_pages();
Nanos time_in_faults();

bool is_protecting();

// Makes every page writable, and ends the protection. Signals must be blocked.
void lift_protection();

// Keeps `memory` writable until the protection ends, for the kernel's sake. It may lie anywhere.
// Signals must be blocked.
void hold_writable(Range memory);

// Makes `memory` writable until the next round.
void unprotect_early(Range memory);

// For the SIGSEGV handler: true if the access should simply be tried again.
bool absorb_write_fault(Address address);

void protection_after_fork();

}  // namespace gleaner::barrier
