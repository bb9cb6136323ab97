// A library that is loaded after ours may wrap sigaction, as Java's libjsig does. It must see every
// call, and never our trampoline, to which it would chain. So we stand both before it and behind
// it.
#pragma once

namespace gleaner::interpose {

// At start-up.
void meet_sigaction_wrapper();

}  // namespace gleaner::interpose
