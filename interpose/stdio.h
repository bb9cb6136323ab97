// stdio reads and writes by calls inside glibc, which no wrapper sees. On a socket with a timeout a
// stop would fail them with EINTR, and a pointer may be among the bytes. So where either can
// matter, we step into stdio's function tables.
#pragma once

namespace gleaner::interpose {

// Before a setsockopt.
void note_socket_option(int level, int name);

}  // namespace gleaner::interpose
