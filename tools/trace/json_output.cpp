// The summary as JSON, and the cycles for Perfetto.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/common/format.h"
#include "tools/common/progress.h"
#include "tools/trace/output.h"
#include "tools/trace/summary.h"

namespace gleaner::tools::trace {
namespace {

void add_item(std::string& list, const std::string& item) {
  list.append(list.empty() ? "" : ",") += item;
}

class Object {
 public:
  Object& raw(std::string_view key, const std::string& json) {
    add_item(members_, quoted_safe(key) + ":" + json);
    return *this;
  }
  // What is not known is left out.
  Object& text(std::string_view key, std::string_view value) {
    return value.empty() ? *this : raw(key, quoted_safe(value));
  }
  Object& number(std::string_view key, std::optional<double> value, int places = 0) {
    return value ? raw(key, fmt::format("{:.{}f}", *value, places)) : *this;
  }
  [[nodiscard]] std::string close() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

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

// The events of one run. Each run is a process to Perfetto, since process ids come round again.
class Timeline {
 public:
  Timeline(std::FILE* out, std::size_t id, Nanos offset) : out_(out), id_(id), offset_(offset) {}

  void name(const std::string& title) const {
    fmt::print(out_, R"({}{{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
               id_ == 1 ? "" : ",\n", id_, quoted_safe(title));
  }

  void add(const KeptCycle& kept) {
    const CycleRecord& cycle = kept.figures;
    // Rounding in a text trace could make a cycle begin before the last one ended.
    const double start = std::max<double>(cycle.started, end_);
    end_ = start + cycle.duration;
    Object details;
    details.number("number", cycle.number)
        .text("trigger", kept.trigger)
        .text("barrier", kept.barrier);
    details.number("longest_stop_ns", cycle.longest_stop).text("cancelled", kept.cancelled);
    const bool cancelled = !kept.cancelled.empty();
    slice(cancelled           ? "cancelled"
          : cycle.survey_only ? "survey"
                              : "cycle",
          start, end_, details.close());
    double from = start;
    for (const auto& [phase, length] : {std::pair{"arm (stopped)", cycle.arming_stops},
                                        {"mark", cycle.concurrent},
                                        {"remark (stopped)", cycle.remark_stops},
                                        {"sweep", cycle.sweep}}) {
      const double to = std::min(from + length, end_);
      if (to > from) slice(phase, std::exchange(from, to), to, "{}");
    }
    if (cancelled) return;
    leaked_ += cycle.leaked;
    counter("heap", start, cycle.heap_at_start);
    counter("live", end_, cycle.live);
    counter("leaked", end_, leaked_);
    if (cycle.resident > 0) counter("resident", end_, cycle.resident);
    if (cycle.disk_limit > 0) counter("disk", end_, cycle.disk_used);
  }

 private:
  // Slices must nest perfectly. In whole microseconds no reader's rounding can make them overlap.
  [[nodiscard]] double stamp(double time) const {
    return std::round((offset_ + time) / kMicrosecond);
  }

  void slice(std::string_view name, double from, double to, const std::string& details) const {
    fmt::print(out_,
               ",\n"
               R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{:.0f},"dur":{:.0f},"args":{}}})",
               name, id_, id_, stamp(from), stamp(to) - stamp(from), details);
  }

  void counter(std::string_view name, double time, double bytes) const {
    fmt::print(out_,
               ",\n"
               R"({{"ph":"C","name":"{}","pid":{},"ts":{:.0f},"args":{{"MiB":{:.2f}}}}})",
               name, id_, stamp(time), bytes / kMiB);
  }

  std::FILE* out_;
  std::size_t id_;
  double offset_;
  double end_ = 0;
  double leaked_ = 0;
};

}  // namespace

void write_json(std::FILE* out, const Trace& trace) {
  std::string runs;
  for (const Run& run : trace.runs) add_item(runs, "\n" + json_of(run));
  Object all;
  all.number("starts", trace.starts).raw("warnings", json_of(trace.warnings));
  fmt::print(out, "{}\n", all.raw("processes", "[" + runs + "]").close());
}

void write_perfetto(std::FILE* out, const Trace& trace) {
  Nanos earliest = kForever;
  std::size_t cycles = 0;
  for (const Run& run : trace.runs) {
    if (run.epoch != 0) earliest = std::min(earliest, run.epoch);
    cycles += run.cycles.size();
  }
  Progress progress("Writing", cycles);
  fmt::print(out, "{}\n", kPerfettoStart);
  std::size_t id = 0;
  std::size_t written = 0;
  for (const Run& run : trace.runs) {
    Timeline timeline(out, ++id, run.epoch != 0 ? run.epoch - earliest : 0);
    timeline.name(run.title());
    for (const KeptCycle& cycle : run.cycles) {
      timeline.add(cycle);
      progress.update(++written);
    }
  }
  fmt::print(out, "\n]}}\n");
}

}  // namespace gleaner::tools::trace
