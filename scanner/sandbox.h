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

// Before such a filter is installed. If it makes the trial of unknown filters fatal, any trial is
// made now. Either way, word is left for the programs that this one starts.
void prepare_for_filter(const os::CallSet& punished);

// At start-up: looks for that word.
void notice_inherited_filter();

// The user says so, or the process has just been forked under that filter.
void trust_inherited_filter();

// Before the collector starts: finds out what a filter that we have not read punishes, by trying
// each call in a child. That is fatal if the filter kills for making the child. So until there is a
// sign that it does not, the filter is in doubt, and the collector's calls are all forbidden.
void examine_inherited_filter();
bool filter_is_in_doubt();

bool can_collect_without(const os::CallSet& calls);

}  // namespace gleaner::scanner
