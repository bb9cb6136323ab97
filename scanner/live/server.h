// The thread that answers the `gleaner` command. The collector starts it, so that it shares the
// collector's descriptors and none of the program's, and it answers in any phase of a cycle.
//
// Invariant [clients-never-block]: neither the collector nor the program ever waits for a client.
#pragma once

#include "lib/config/config.h"

namespace gleaner::live {

inline constexpr int kPassRights = 83;  // A socket option of Linux 6.16.

// For the collector. If the system refuses, the process only goes without a channel.
void start_server(const Config& config);
void stop_server();

// For the collector. Returns what `work` does on the server's thread, or a negated error.
long call_on_server(long (*work)());

// Zero unless it is running.
int server_thread();

// For the child of a fork.
void forget_server();

}  // namespace gleaner::live
