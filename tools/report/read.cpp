#include "tools/report/read.h"

#include <fmt/core.h>
#include <simdjson.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "tools/common/embedded_json.h"
#include "tools/common/error.h"
#include "tools/common/format.h"
#include "tools/common/input.h"
#include "tools/report/hex.h"

namespace gleaner::tools::report {
namespace {

namespace dom = simdjson::dom;

constexpr std::uint64_t kVersion = 1;

// Thrown with what is wrong, and caught where the file's name is known.
struct Damage {
  std::string what;
};

template <typename T>
T field(dom::element object, std::string_view key) {
  T value{};
  const simdjson::error_code error = object[key].get(value);
  if (error == simdjson::SUCCESS) return value;
  const bool missing = error == simdjson::NO_SUCH_FIELD;
  throw Damage{fmt::format("\"{}\" {}", key, missing ? "is missing" : "has an impossible value")};
}

std::uint64_t count(dom::element object, std::string_view key) {
  return field<std::uint64_t>(object, key);
}

std::string text_field(dom::element object, std::string_view key) {
  return terminal_safe(field<std::string_view>(object, key));
}

bool has(dom::element object, std::string_view key) {
  return object[key].error() == simdjson::SUCCESS;
}

std::string hex_field(dom::element object, std::string_view key) {
  std::optional<std::string> bytes = from_hex(field<std::string_view>(object, key));
  if (!bytes) throw Damage{fmt::format("\"{}\" is not hexadecimal", key)};
  return std::move(*bytes);
}

// A path that is not UTF-8 has its exact bytes in a second field.
std::string path_field(dom::element object, const std::string& key) {
  const std::string exact = key + "_hex";
  if (has(object, exact)) return hex_field(object, exact);
  return std::string(field<std::string_view>(object, key));
}

Process read_process(dom::element root) {
  const auto totals = field<dom::element>(root, "totals");
  Process process{
      .pid = count(root, "pid"),
      .executable = terminal_safe(path_field(root, "executable")),
      .started_unix_ms = count(root, "started_unix_ms"),
      .uptime_ns = count(root, "uptime_ns"),
      .exited = field<bool>(root, "final"),
      .mode = text_field(root, "mode"),
      .sample_interval = count(root, "sample_interval"),
      .sampling_since_ns = count(root, "sampling_since_ns"),
      .stack_problem = has(root, "stack_problem") ? text_field(root, "stack_problem") : "",
      .totals = {count(totals, "cycles"), count(totals, "heap_bytes"), count(totals, "live_bytes"),
                 count(totals, "lost_bytes"), count(totals, "parked_bytes"),
                 count(totals, "reclaimed_bytes"), count(totals, "resident_bytes")},
      .history = {},
  };
  for (const dom::element point : field<dom::array>(root, "history")) {
    process.history.push_back({count(point, "uptime_ns"), count(point, "live_bytes"),
                               count(point, "lost_bytes"), count(point, "parked_bytes"),
                               count(point, "resident_bytes"), count(point, "longest_stop_ns")});
  }
  return process;
}

Module read_module(dom::element json, const Process& process) {
  Module module;
  module.file = path_field(json, "path");
  module.path = terminal_safe(module.file);
  module.started_unix_ms = process.started_unix_ms;
  module.build_id = to_hex(hex_field(json, "build_id"));
  return module;
}

Stack read_stack(dom::element owner, std::int64_t module_count) {
  Stack stack;
  for (const dom::element frame : field<dom::array>(owner, "frames")) {
    std::int64_t module = 0;
    std::uint64_t offset = 0;
    if (frame.at(0).get(module) != simdjson::SUCCESS ||
        frame.at(1).get(offset) != simdjson::SUCCESS) {
      throw Damage{"a frame is not a module and an offset"};
    }
    if (module < kNoModule || module >= module_count) {
      throw Damage{fmt::format("a frame is in module {}, which is not listed", module)};
    }
    stack.addresses.push_back({static_cast<std::int32_t>(module), offset});
  }
  return stack;
}

Site read_site(dom::element json, std::int64_t module_count) {
  const auto lost = field<dom::element>(json, "lost");
  const auto reachable = field<dom::element>(json, "reachable");
  Site site{
      .stack = read_stack(json, module_count),
      .samples = count(json, "samples"),
      .lost = {count(lost, "bytes"), count(lost, "blocks"), count(lost, "direct_bytes"),
               count(lost, "direct_blocks"), count(lost, "indirect_bytes"),
               count(lost, "indirect_blocks"), count(lost, "doubtful_bytes"),
               field<double>(lost, "bytes_per_hour")},
      .reachable = {count(reachable, "bytes"), count(reachable, "blocks")},
  };
  if (field<bool>(reachable, "growing")) {
    site.reachable.grown_bytes = count(reachable, "grown_bytes");
    site.reachable.bytes_per_hour = field<double>(reachable, "bytes_per_hour");
  }
  return site;
}

Report read_report(dom::element root, const std::string& name) {
  if (const std::uint64_t version = count(root, "version"); version > kVersion) {
    throw Error(
        fmt::format("{} is a version {} report, and this gleaner reads up to version {}: use the "
                    "command that came with the library",
                    name, version, kVersion));
  }
  Report report;
  report.processes.push_back(read_process(root));
  for (const dom::element module : field<dom::array>(root, "modules")) {
    report.modules.push_back(read_module(module, report.processes[0]));
  }
  const std::int64_t module_count = std::ssize(report.modules);
  for (const dom::element site : field<dom::array>(root, "sites")) {
    report.sites.push_back(read_site(site, module_count));
  }
  for (const dom::element misuse : field<dom::array>(root, "misuse")) {
    report.misuse.push_back({read_stack(misuse, module_count), text_field(misuse, "kind"),
                             count(misuse, "count"), count(misuse, "size")});
  }
  return report;
}

// Where the object starts that holds `position` directly, whatever order its fields are in.
std::size_t enclosing_object(std::string_view text, std::size_t position) {
  for (int depth = 0; position-- > 0;) {
    if (text[position] == '}') ++depth;
    if (text[position] == '{' && depth-- == 0) return position;
  }
  return std::string_view::npos;
}

// For a text in which no report was found. Reads on from the file's name.
std::string what_it_is_instead(std::string_view text) {
  const auto holds = [&](std::string_view part) { return text.find(part) != text.npos; };
  const std::size_t first = text.find_first_not_of(" \t\n");
  if (first == text.npos) return "is empty";
  if (text.starts_with("\177ELF")) {
    return "is a program, not a report: run it with GLEANER_REPORT=FILE, and name that file";
  }
  if (holds("\"gleaner-symbols\"") || holds("lost_space")) {
    return "was written by `gleaner report`: name the file that GLEANER_REPORT wrote";
  }
  if (holds(" ms clock, ") || holds("\"event\":")) {
    return "is a trace, which `gleaner trace` reads: a report is the file that GLEANER_REPORT "
           "names";
  }
  if (text[first] == '{' && text.size() < 32 && !holds("}")) return "is cut short";
  if (holds("\"reachable\"") && holds("\"history\"")) return "is a report without its beginning";
  return "is not a gleaner report: a report is the file that GLEANER_REPORT names";
}

// Logs cut long lines anywhere, and mix those of several programs. JSON needs no line ends, so
// each writer's lines are run together.
std::string read_by_writer(const std::string& path) {
  std::map<std::string, std::string, std::less<>> by_writer;
  std::string* current = &by_writer[""];
  Input input(path);
  while (const std::optional<LogLine> line = input.next_line()) {
    if (!line->source.empty()) current = &by_writer[std::string(line->source)];
    current->append(line->text);
  }
  std::string text;
  for (const auto& [writer, lines] : by_writer) text += lines;
  return text;
}

}  // namespace

std::vector<Report> read_reports(const std::string& path) {
  return parse_reports(read_by_writer(path), input_name(path));
}

std::vector<Report> parse_reports(const std::string& text, const std::string& name) {
  std::vector<Report> reports;
  dom::parser parser;
  std::string_view rest = text;
  for (std::size_t marker = 0; (marker = rest.find(kReportMarker)) != rest.npos;) {
    const std::size_t start = enclosing_object(rest, marker);
    if (start == rest.npos) throw Error(name + " is a report without its beginning");
    const std::optional<std::string_view> object = leading_object(rest.substr(start));
    if (!object) throw Error(name + " is cut short: the report in it does not end");
    try {
      dom::element root;
      const simdjson::error_code error = parser.parse(object->data(), object->size()).get(root);
      if (error != simdjson::SUCCESS) throw Damage{simdjson::error_message(error)};
      reports.push_back(read_report(root, name));
    } catch (const Damage& damage) {
      throw Error(name + " is a damaged report: " + damage.what);
    }
    rest.remove_prefix(start + object->size());
  }
  if (reports.empty()) throw Error(name + " " + what_it_is_instead(text));
  return reports;
}

}  // namespace gleaner::tools::report
