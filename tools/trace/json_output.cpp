// The summary as JSON.
#include <fmt/core.h>

#include "tools/common/format.h"
#include "tools/trace/json_object.h"
#include "tools/trace/output.h"
#include "tools/trace/summary.h"

namespace gleaner::tools::trace {
namespace {

std::string json_of(const Tally& tally) {
  Object object;
  for (const auto& [name, count] : tally.ranked()) object.number(name, count);
  return object.close();
}

std::string json_of(const Run& run) {
  const Summary summary = summarise(run);
  const Totals& totals = run.totals;
  Object object;
  if (run.process != 0) object.number("pid", run.process);
  object.text("program", run.program).text("source", run.source).text("mode", run.mode);
  object.number("first_cycle", run.first_number).number("last_cycle", run.last_number);
  object.number("span_ns", summary.span)
      .number("cycles", totals.cycles)
      .number("surveys", totals.surveys);
  object.number("cancelled_cycles", totals.cancelled)
      .number("over_pause_target", totals.over_pause_target);
  object.number("leaked_bytes", totals.leaked).number("parked_bytes", totals.parked);
  object.number("live_bytes", run.last.live).number("returned_blocks", run.last.returned_blocks);
  object.number("leak_bytes_per_hour", summary.leak_rate);
  object.number("recent_leak_bytes_per_hour", summary.recent_leak_rate);
  object.number("live_growth_bytes_per_hour", summary.live_growth_rate);
  if (run.is_json) {
    object.number("reclaimed_bytes", totals.reclaimed).number("resident_bytes", run.last.resident);
    object.number("released_bytes", totals.released);
    object.number("disk_bytes", run.last.disk_used).number("disk_limit_bytes", run.last.disk_limit);
  }
  object.number("until_disk_limit_ns", summary.time_until_disk_limit);
  if (const auto& stops = summary.stops) {
    object.number("stop_p50_ns", stops->median).number("stop_p90_ns", stops->p90);
    object.number("stop_p99_ns", stops->p99).number("longest_stop_ns", stops->highest);
  }
  object.number("stopped_ns", totals.stopped).number("held_back_ns", totals.held_back);
  object.number("cpu_ns", totals.cpu).number("cpu_share", summary.cpu_share, 6);
  object.raw("triggers", json_of(run.triggers)).raw("barriers", json_of(run.barriers));
  object.raw("cancellations", json_of(run.cancellations));
  std::string advice;
  for (const std::string& sentence : advise(run, summary)) add_item(advice, quoted_safe(sentence));
  return object.raw("advice", "[" + advice + "]").close();
}

}  // namespace

void write_json(std::FILE* out, const Trace& trace) {
  std::string runs;
  for (const Run& run : trace.runs) add_item(runs, "\n" + json_of(run));
  Object all;
  all.number("starts", trace.starts).raw("warnings", json_of(trace.warnings));
  fmt::print(out, "{}\n", all.raw("processes", "[" + runs + "]").close());
}

}  // namespace gleaner::tools::trace
