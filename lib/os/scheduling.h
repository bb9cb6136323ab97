// Where and how urgently our threads run. A new thread inherits that from whichever thread of the
// program's starts it, which may be real-time, idle or pinned.
#pragma once

namespace gleaner::os {

// Once, before the program runs. It makes only calls that the loader has made too.
void note_first_processors();

// Gives one of our threads the CPUs that the process began with, and the main thread's niceness and
// policy unless that is real-time. What needs a privilege that the process lacks stays as it is.
void schedule_ordinarily(int thread);

}  // namespace gleaner::os
