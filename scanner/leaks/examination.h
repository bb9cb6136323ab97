// Decides how much of the heap to read for the blocks that a cycle has just condemned, and enters
// what is found. Only the collector uses it.
#pragma once

#include "scanner/leaks/sites.h"

namespace gleaner::leaks {

// Unless `thorough`, offsets are not looked for, and a site that has been traced often is taken to
// go on as before.
void examine_condemned(const scanner::MarkTable& table, std::span<Tracked> all, Sites& sites,
                       bool thorough, bool in_a_hurry);

}  // namespace gleaner::leaks
