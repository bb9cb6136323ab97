// Finds gleaner's events, of either format, in the lines of a log.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "lib/base/function_ref.h"
#include "lib/report/cycle_record.h"

namespace gleaner::tools::trace {

// Its texts last only as long as the call that it is passed to.
struct Event {
  enum class Kind : std::uint8_t { kUnknown, kStart, kCycle, kWarning };

  Kind kind = Kind::kUnknown;
  bool is_json = false;
  std::uint64_t process = 0;  // Zero if the line does not say.
  Nanos unix_time = 0;        // The same.
  CycleRecord cycle;
  std::string_view mode;
  std::string_view program;
  std::string_view message;
};

inline CycleRecord without_texts(CycleRecord cycle) {
  cycle.trigger = cycle.barrier = cycle.cancelled = {};
  return cycle;
}

using EventHandler = FunctionRef<void(const Event&)>;

enum class Verdict : std::uint8_t {
  kForeign,
  kRead,
  kUnknownKind,
  kDamaged,  // It is gleaner's, but cut short or changed.
  kFromGo,
  kNewerVersion,
};

Verdict read_text_line(std::string_view line, EventHandler handle);

class JsonReader {
 public:
  JsonReader();
  ~JsonReader();

  // An event that jq has indented is read at its last line.
  Verdict read_line(std::string_view line, EventHandler handle);

 private:
  struct Parser;

  Verdict read_objects(std::string_view text, EventHandler handle);

  std::unique_ptr<Parser> parser_;
  std::string indented_;
};

}  // namespace gleaner::tools::trace
