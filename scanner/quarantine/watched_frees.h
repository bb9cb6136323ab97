// Finds writes to blocks in quarantine, by a checksum of a sample of them.
#pragma once

#include "scanner/mark/mark_table.h"

namespace gleaner::scanner {

// For the heap's hook, on the thread that frees the block.
void watch_freed_block(Range block);

// For good, since blocks are about to be reused without a cycle. Any thread may call it.
void stop_watching_frees();

// A child answers only for what it frees itself.
void watched_frees_after_fork();

// The rest is for the collector.

// Reports those that have changed, and forgets them. It also forgets the white ones, which are
// about to be released: afterwards they could not be told from their slots' next blocks.
void check_watched_blocks(const MarkTable& table);
// After blocks have left the quarantine, or the collector has changed them.
void refresh_watched_blocks(bool changed);

}  // namespace gleaner::scanner
