// Where warnings and trace lines go: a file, or the program's standard error.
#pragma once

#include "lib/base/text.h"

namespace gleaner::os {

// `path` may hold %p, and is empty for standard error. Call once, before the program runs.
void set_log_destination(std::string_view path);

// The program has replaced descriptor 2 by a call that names it.
void note_redirected_standard_error();

// Any thread may log. A line is written whole, by one system call.
void log_line(const Text& line);

// A line that starts with "gleaner: ", unless another format is set before the program runs.
void warn(const Text& message);
void set_warning_format(Text (*format)(const Text& message));

// The collector has descriptors of its own, so it cannot reach standard error. Its lines pass
// through a second thread, which a thread of the program's starts.
void start_log_relay();
void start_no_relay_from_this_thread();  // It has descriptors of its own.
void stop_log_relay();
int log_relay_thread();
void forget_log_relay();  // For the child of a fork.

// For the collector, once it has its own descriptors.
void log_through_relay();
// For the collector. Returns what `work` does there, or a negated error.
long call_on_log_relay(long (*work)());

}  // namespace gleaner::os
