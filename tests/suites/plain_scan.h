// What is reachable, by the simplest scan there is. It shares no code with gleaner's marker.
#pragma once

#include "tests/suites/block_table.h"

// Sets `reached` in each block that a chain of pointers leads to. A pointer is an aligned word of
// 64 bits that lies in a block. The roots are this thread's registers and live stack, and all other
// writable mappings but gleaner's and the table. No other thread may allocate or free meanwhile.
void mark_reachable(BlockTable& table);
