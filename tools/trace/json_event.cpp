// Reads the events that lib/report/json_trace.cpp writes, with their fields in any order.
#include <simdjson.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "lib/report/trace.h"
#include "tools/common/embedded_json.h"
#include "tools/trace/event.h"

namespace gleaner::tools::trace {
namespace {

namespace json = simdjson::ondemand;

constexpr std::size_t kAbsent = std::string_view::npos;
constexpr std::size_t kLongestEvent = 8192;  // Ample: the library writes under a kibibyte.

bool read_value(json::value& value, std::uint64_t& into) { return !value.get(into); }
bool read_value(json::value& value, Nanos& into) { return !value.get(into) && into >= 0; }
bool read_value(json::value& value, bool& into) { return !value.get(into); }
bool read_value(json::value& value, std::string_view& into) { return !value.get(into); }

struct Field {
  std::string quoted_key;  // With its closing quote only.
  void* place;
  bool (*read)(json::value&, void* place);
};

}  // namespace

struct JsonReader::Parser {
  Parser() {
    const auto add = [this]<typename Value>(std::string_view key, Value& place) {
      fields.push_back({std::string(key) + '"', &place, [](json::value& value, void* into) {
                          return read_value(value, *static_cast<Value*>(into));
                        }});
    };
    add(kTraceVersionKey, version);
    add("event", kind);
    add("pid", event.process);
    add("time_us", microseconds);
    for_each_cycle_field(event.cycle, add);
    add("mode", event.mode);
    add("program", event.program);
    add("message", event.message);
  }

  // It looks first where the library would have put the key.
  const Field* find(const char* key, std::size_t& next) const {
    for (std::size_t tried = 0; tried < fields.size(); ++tried) {
      if (next == fields.size()) next = 0;
      const Field& field = fields[next++];
      if (std::memcmp(key, field.quoted_key.data(), field.quoted_key.size()) == 0) return &field;
    }
    return nullptr;
  }

  bool read_fields(std::string_view text) {
    if (text.size() > kLongestEvent) return false;
    std::ranges::copy(text, padded.begin());
    json::document document;
    json::object object;
    if (parser.iterate(padded.data(), text.size(), padded.size()).get(document) ||
        document.get(object)) {
      return false;
    }
    bool sound = true;
    std::size_t next = 0;
    for (auto member : object) {
      if (member.error()) return false;
      json::field& pair = member.value_unsafe();
      if (const Field* field = find(pair.key().raw(), next)) {
        sound &= field->read(pair.value(), field->place);
      }
    }
    return sound;
  }

  Verdict read(std::string_view text, EventHandler handle) {
    event = {};
    kind = {};
    version = microseconds = 0;
    const bool sound = read_fields(text);
    if (version > kTraceVersion) return Verdict::kNewerVersion;
    if (!sound || version == 0 || microseconds > INT64_MAX / kMicrosecond) return Verdict::kDamaged;
    if (kind == "cycle") event.kind = Event::Kind::kCycle;
    if (kind == "start") event.kind = Event::Kind::kStart;
    if (kind == "warning") event.kind = Event::Kind::kWarning;
    if (event.kind == Event::Kind::kCycle && event.cycle.number == 0) return Verdict::kDamaged;
    if (event.kind == Event::Kind::kUnknown) return Verdict::kUnknownKind;
    event.is_json = true;
    event.unix_time = static_cast<Nanos>(microseconds) * kMicrosecond;
    event.cycle.forced = event.cycle.trigger == "forced";
    handle(event);
    return Verdict::kRead;
  }

  json::parser parser;
  std::array<char, kLongestEvent + simdjson::SIMDJSON_PADDING> padded{};
  std::vector<Field> fields;
  Event event;
  std::string_view kind;
  std::uint64_t version = 0;
  std::uint64_t microseconds = 0;
};

JsonReader::JsonReader() : parser_(std::make_unique<Parser>()) {}
JsonReader::~JsonReader() = default;

Verdict JsonReader::read_line(std::string_view line, EventHandler handle) {
  if (line.starts_with("{\"") && line.substr(2).starts_with(kTraceVersionKey) &&
      line.ends_with('}') && parser_->read(line, handle) == Verdict::kRead) {
    return Verdict::kRead;
  }
  const std::string_view bare = line.substr(std::min(line.find_first_not_of(" \t"), line.size()));
  if (bare == "{") {
    indented_ = bare;
  } else if (!indented_.empty() && bare.starts_with('}')) {
    return read_objects(std::exchange(indented_, {}) + '}', handle);
  } else if (!indented_.empty() && bare.starts_with('"') && indented_.size() < kLongestEvent) {
    indented_ += bare;
  } else {
    indented_.clear();
    return read_objects(line, handle);
  }
  return Verdict::kForeign;
}

// For events among other text.
Verdict JsonReader::read_objects(std::string_view text, EventHandler handle) {
  Verdict worst = Verdict::kForeign;
  for (std::size_t key = 0; (key = text.find(kTraceVersionKey)) != kAbsent;) {
    const std::size_t start = text.rfind('{', key);
    const std::optional<std::string_view> object =
        start == kAbsent ? std::nullopt : leading_object(text.substr(start, kLongestEvent));
    const Verdict verdict = object ? parser_->read(*object, handle) : Verdict::kDamaged;
    worst = std::max(worst, verdict);
    const bool was_read = object && verdict == Verdict::kRead;
    text.remove_prefix(std::max(key + 1, was_read ? start + object->size() : 0));
  }
  return worst;
}

}  // namespace gleaner::tools::trace
