// `gleaner doctor`: what works here, for this user and these GLEANER_ settings.
#pragma once

namespace gleaner::tools {

// Throws Error, with Exit::kFinding, if leaks would not be removed as the settings ask.
void run_doctor();

}  // namespace gleaner::tools
