// The symbolised report as JSON: alone, and inside the page that draws it.
#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "tools/common/format.h"
#include "tools/report/formats/formats.h"
#include "tools/report/page/page.h"

namespace gleaner::tools::report {
namespace {

std::string quoted_or_null(const std::string& text) {
  return text.empty() ? "null" : quoted_safe(text);
}

std::string array(const auto& items, const auto& to_json, std::string_view separator = ",\n") {
  std::string json = "[";
  for (const auto& item : items) {
    if (json.size() > 1) json += separator;
    json += to_json(item);
  }
  return json += ']';
}

std::string point_json(const HistoryPoint& point) {
  return fmt::format(R"({{"uptime_ns":{},"live_bytes":{},"lost_bytes":{},"parked_bytes":{},)"
                     R"("resident_bytes":{},"longest_stop_ns":{}}})",
                     point.uptime_ns, point.live_bytes, point.lost_bytes, point.parked_bytes,
                     point.resident_bytes, point.longest_stop_ns);
}

std::string process_json(const Process& process) {
  const Totals& totals = process.totals;
  return fmt::format(
      R"({{"pid":{},"executable":{},"started_unix_ms":{},"uptime_ns":{},"final":{},"mode":{},)"
      R"("sample_interval":{},"sampling_since_ns":{},"totals":{{"cycles":{},"heap_bytes":{},)"
      R"("live_bytes":{},"lost_bytes":{},"parked_bytes":{},"reclaimed_bytes":{},)"
      R"("resident_bytes":{}}},"history":{}}})",
      process.pid, quoted_safe(process.executable), process.started_unix_ms, process.uptime_ns,
      process.exited, quoted_safe(process.mode), process.sample_interval, process.sampling_since_ns,
      totals.cycles, totals.heap_bytes, totals.live_bytes, totals.lost_bytes, totals.parked_bytes,
      totals.reclaimed_bytes, totals.resident_bytes, array(process.history, point_json));
}

std::string module_json(const Module& module) {
  return fmt::format(R"({{"path":{},"build_id":{},"problem":{}}})", quoted_safe(module.path),
                     quoted_safe(module.build_id), quoted_or_null(module.problem));
}

std::string frame_json(const Frame& frame) {
  const Address address = frame.address;
  return fmt::format(
      R"({{"function":{},"file":{},"line":{},"inlined":{},"module":{},"offset":{}}})",
      quoted_or_null(frame.function), quoted_or_null(frame.file),
      frame.line == 0 ? "null" : std::to_string(frame.line), frame.inlined, address.module,
      address.offset);
}

std::string site_json(const Site& site, const std::string& frames) {
  const Lost& lost = site.lost;
  const Reachable& reachable = site.reachable;
  return fmt::format(
      R"({{"samples":{},"lost":{{"bytes":{},"blocks":{},"direct_bytes":{},"direct_blocks":{},)"
      R"("indirect_bytes":{},"indirect_blocks":{},"doubtful_bytes":{},"bytes_per_hour":{:.0f}}},)"
      R"("reachable":{{"bytes":{},"blocks":{},"growing":{},"grown_bytes":{},)"
      R"("bytes_per_hour":{:.0f}}},"frames":{}}})",
      site.samples, lost.bytes, lost.blocks, lost.direct_bytes, lost.direct_blocks,
      lost.indirect_bytes, lost.indirect_blocks, lost.doubtful_bytes, lost.bytes_per_hour,
      reachable.bytes, reachable.blocks, reachable.grown_bytes > 0, reachable.grown_bytes,
      reachable.bytes_per_hour, frames);
}

std::string misuse_json(const Misuse& misuse, const std::string& frames) {
  return fmt::format(R"({{"kind":{},"count":{},"size":{},"frames":{}}})", quoted_safe(misuse.kind),
                     misuse.count, misuse.size, frames);
}

std::string suppression_json(const Suppression& rule) {
  return fmt::format(R"({{"pattern":{},"lost_bytes":{},"grown_bytes":{}}})",
                     quoted_safe(rule.pattern), rule.lost_bytes, rule.grown_bytes);
}

// Appends the report's fields. `frame` gives what stands for a frame in a stack.
void append_fields(std::string& json, const Report& report, const auto& frame) {
  const auto frames = [&](const Stack& stack) { return array(stack.frames, frame, ","); };
  json += R"("format":"gleaner-symbols","version":1)";
  const auto add = [&](std::string_view name, const std::string& value) {
    json.append(",\n\"").append(name).append("\":").append(value);
  };
  add("notes", array(caveats(report), quoted_safe));
  add("processes", array(report.processes, process_json));
  add("modules", array(report.modules, module_json));
  add("suppressions", array(report.suppressions, suppression_json));
  add("misuse", array(report.misuse, [&](const Misuse& misuse) {
        return misuse_json(misuse, frames(misuse.stack));
      }));
  add("sites",
      array(report.sites, [&](const Site& site) { return site_json(site, frames(site.stack)); }));
}

}  // namespace

std::string to_json(const Report& report) {
  std::vector<std::string> frames(report.frames.size());
  std::ranges::transform(report.frames, frames.begin(), frame_json);
  std::string json = "{";
  append_fields(json, report, [&](FrameId id) -> const std::string& { return frames[id]; });
  json += "}\n";
  return json;
}

std::string to_html(const Report& report) {
  // Stacks share most of their frames, so the page has each once.
  std::string data = "{\"frames\":" + array(report.frames, frame_json) + ",\n";
  append_fields(data, report, [](FrameId id) { return std::to_string(id); });

  const std::size_t slot = kPage.find(kDataSlot);
  std::string html(kPage.substr(0, slot));
  // A `<` can only be in a string, where it could end the page's <script> element.
  for (const char& letter : data) html += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  html.append("}").append(kPage.substr(slot + kDataSlot.size()));
  return html;
}

}  // namespace gleaner::tools::report
