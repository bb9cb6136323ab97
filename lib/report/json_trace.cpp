// The JSON Lines format of the trace.
#include <algorithm>

#include "lib/report/trace.h"
#include "lib/report/version.h"

namespace gleaner {
namespace {

class Event {
 public:
  Event(std::string_view kind, Origin origin) {
    line_ << "{\"" << kTraceVersionKey << "\":" << kTraceVersion;
    add("event", kind);
    add("pid", origin.process);
    add("time_us", origin.unix_time / kMicrosecond);
  }

  void add(std::string_view key, std::uint64_t count) { begin(key) << count; }
  void add(std::string_view key, Nanos time) {
    add(key, static_cast<std::uint64_t>(std::max<Nanos>(time, 0)));
  }

  // A flag that is false and a text that is empty are left out.
  void add(std::string_view key, bool flag) {
    if (flag) begin(key) << "true";
  }

  // A long text comes last, and is cut so that the line still closes.
  void add(std::string_view key, std::string_view text) {
    constexpr std::size_t kRoomToClose = 12;
    if (text.empty()) return;
    begin(key) << '"';
    for (const char letter : text) {
      if (line_.view().size() + kRoomToClose > Text::kCapacity) break;
      const auto code = static_cast<unsigned char>(letter);
      if (code < ' ' || code >= 0x7f) {
        (line_ << "\\\\x").digits(code, 16, 2);  // As in a text trace: it may not be UTF-8.
      } else {
        line_ << (letter == '"' || letter == '\\' ? "\\" : "") << letter;
      }
    }
    line_ << '"';
  }

  Text close() { return line_ << '}'; }

 private:
  Text& begin(std::string_view key) { return line_ << ",\"" << key << "\":"; }

  Text line_;
};

}  // namespace

Text format_cycle_event(Origin origin, const CycleRecord& cycle) {
  Event event("cycle", origin);
  for_each_cycle_field(cycle, [&](std::string_view key, auto value) { event.add(key, value); });
  return event.close();
}

Text format_start_event(Origin origin, const Start& start) {
  Event event("start", origin);
  event.add("version", kVersion);
  event.add("mode", name_of(start.config.mode));
  event.add("barrier", start.barrier);
  event.add("pause_ns", start.config.pause);
  event.add("program", start.program);
  return event.close();
}

Text format_warning_event(Origin origin, std::string_view message) {
  Event event("warning", origin);
  event.add("message", message);
  return event.close();
}

}  // namespace gleaner
