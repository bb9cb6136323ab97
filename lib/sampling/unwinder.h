// Asks libunwind how to leave a frame, and keeps the answer as a rule that needs no libunwind.
//
// It steps once from registers that hold symbols instead of addresses, and the loads that it makes
// are the rule. It never sees a real stack, and reads the unwind tables only through checked loads.
#pragma once

#include <string_view>

#include "lib/sampling/exclusive.h"
#include "lib/sampling/frame_rule.h"

namespace gleaner::sampling {

// Tries once. Returns why there is no unwinder, or nothing if there is one.
std::string_view load_unwinder(const Exclusive& exclusive);
bool has_unwinder(const Exclusive& exclusive);

// For a sandbox that punishes the mapping of code.
void forbid_loading_unwinder();

// `tables` is the module's .eh_frame_hdr, or 0.
FrameRule learn_rule(const Exclusive& exclusive, Address instruction, Address tables);

}  // namespace gleaner::sampling
