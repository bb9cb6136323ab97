// Every cycle, in Chrome's JSON trace format.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/common/progress.h"
#include "tools/trace/json_object.h"
#include "tools/trace/output.h"

namespace gleaner::tools::trace {
namespace {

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
