// The threads of the process, as /proc shows them. Only the collector uses it.
#pragma once

#include <cstddef>
#include <string_view>

namespace gleaner::world {

// An exempt thread runs none of the program's code: it is a worker of the kernel's, or a zombie.
enum class Condition { kGone, kExempt, kRunning, kSleeping };

Condition condition_of(int thread);
// From the line of a thread's `stat` file.
Condition condition_in(std::string_view stat);
bool has_stop_signal_pending(int thread);

// The collector, the log's relay and the live channel's server. No helper outlasts its mark.
bool is_own_thread(int thread);
std::size_t count_own_threads();

// Our own included.
std::size_t count_threads();

// False once only gleaner's threads are left.
bool program_is_alive();

}  // namespace gleaner::world
