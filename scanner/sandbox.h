// Keeps a seccomp filter from killing the process for a call of ours.
//
// Each call that the filter would punish is put on os::forbidden_calls, and then fails without
// being made. The rest of gleaner copes with that as with any other refusal.
#pragma once

#include "lib/base/address.h"
#include "lib/os/system_call.h"

namespace gleaner::scanner {

// For a filter that the program is about to install: the address of its sock_fprog, or 0 for
// strict mode.
os::CallSet calls_punished_by(Address program);
bool punishes_mapping_code(Address program);

// Leaves word for any program that this one starts, where it could not find out safely.
void warn_successors(const os::CallSet& punished);

// At start-up: looks for a filter that the process has inherited.
void notice_inherited_filter();

// Before the collector starts: finds out what an inherited filter punishes.
void examine_inherited_filter();

bool can_collect_without(const os::CallSet& calls);

}  // namespace gleaner::scanner
