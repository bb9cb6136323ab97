// Takes a program's own line out of what journald, syslog, Docker or Kubernetes made of it.
#pragma once

#include <string>
#include <string_view>

namespace gleaner::tools {

struct LogLine {
  std::string_view text;
  std::string_view source;  // Who wrote it, such as `host redis[412]` or `web-1`, if the log says.
  bool partial = false;     // The log split a long line, and the next one continues it.
};

// A line in no known wrapping comes back whole. The result may point into `storage`.
LogLine unwrap_log_line(std::string_view line, std::string& storage);

}  // namespace gleaner::tools
