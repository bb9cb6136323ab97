// Start-up, and the steps around a fork.
#pragma once

namespace gleaner::interpose {

// Runs once: at the first allocation or in our constructor, whichever comes first. The process has
// one thread then.
void ensure_started();

// Follows heap::lock_for_fork().
void after_fork_in_child();

}  // namespace gleaner::interpose
