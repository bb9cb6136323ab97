// What each request of the live channel does. Nothing here waits for a client.
#pragma once

#include "lib/os/file.h"
#include "scanner/live/protocol.h"

namespace gleaner::live {

// For the server. Each takes the connection over, and closes it.
void answer(const Config& config, os::File connection, const Request& request);
void turn_away(os::File connection, Status status);

// For the collector, between cycles: only it may read what a report tells.
void send_wanted_report();

// For a new collector, which has none of the old one's descriptors.
void forget_requests();

}  // namespace gleaner::live
