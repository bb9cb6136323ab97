// The statistics of running processes in three formats, each a loop over kStatistics.
#include "lib/report/stats.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/os/clock.h"
#include "lib/report/trace.h"
#include "tools/common/format.h"
#include "tools/common/live.h"
#include "tools/live/commands.h"

namespace gleaner::tools {
namespace {

using Unit = Statistic::Unit;

struct Subject {
  Process process;
  LiveState state;
};

std::string for_a_person(Unit unit, std::uint64_t value) {
  switch (unit) {
    case Unit::kBytes:
      return format_size(value);
    case Unit::kNanoseconds:
      return format_duration(value);
    case Unit::kUnixNanoseconds:
      if (value == 0) return "never";
      return format_duration(os::now(CLOCK_REALTIME) - static_cast<Nanos>(value)) + " ago";
    case Unit::kCount:
      break;
  }
  return format_count(value);
}

void print_text(const Subject& subject) {
  const auto& [process, state] = subject;
  fmt::print("{}{}{}\n", terminal_safe(process.title()),
             state.mode ? fmt::format(", mode {}", name_of(*state.mode)) : "",
             state.in_cycle ? ", in a cycle" : "");
  if (!state.remark.empty()) fmt::print("{}\n", terminal_safe(state.remark));
  for (const Statistic& statistic : kStatistics) {
    if (!state.knows(statistic.field)) continue;
    fmt::print("  {:<40}{:>14}\n", statistic.meaning,
               for_a_person(statistic.unit, state.stats.*statistic.field));
  }
}

void print_json(const Subject& subject) {
  const auto& [process, state] = subject;
  fmt::print(R"({{"pid":{},"program":{},"collector":{},"in_cycle":{})", process.id(),
             quoted_safe(process.name()), state.answered, state.in_cycle);
  if (state.mode) fmt::print(R"(,"mode":"{}")", name_of(*state.mode));
  if (!state.remark.empty()) fmt::print(R"(,"remark":{})", quoted_safe(state.remark));
  for (const Statistic& statistic : kStatistics) {
    if (!state.knows(statistic.field)) continue;
    fmt::print(R"(,"{}":{})", statistic.name, state.stats.*statistic.field);
  }
  fmt::print("}}\n");
}

// Prometheus wants seconds, and the word "total" last and only on counters.
std::string metric_name(const Statistic& statistic) {
  std::string name(statistic.name);
  const auto rename_ending = [&](std::string_view from, std::string_view to) {
    if (name.ends_with(from)) name.replace(name.size() - from.size(), from.size(), to);
  };
  if (name.starts_with("total_")) name.erase(0, name.find('_') + 1);
  rename_ending("_unix_ns", "_timestamp_seconds");
  rename_ending("_ns", "_seconds");
  return "gleaner_" + name + (statistic.kind == Statistic::Kind::kTotal ? "_total" : "");
}

std::string metric_value(Unit unit, std::uint64_t value) {
  if (unit == Unit::kCount || unit == Unit::kBytes) return std::to_string(value);
  return fmt::format("{}.{:09}", value / kSecond, value % kSecond);
}

void print_prometheus(const std::vector<Subject>& subjects) {
  const auto describe = [](std::string_view name, std::string_view help, bool is_total) {
    fmt::print("# HELP {0} {1}.\n# TYPE {0} {2}\n", name, help, is_total ? "counter" : "gauge");
  };
  const auto sample = [](std::string_view name, const Process& process, const std::string& value) {
    fmt::print("{}{{pid=\"{}\",program={}}} {}\n", name, process.id(), quoted_safe(process.name()),
               value);
  };
  describe("gleaner_collector_up", "Whether a collector answered", false);
  for (const auto& [process, state] : subjects) {
    sample("gleaner_collector_up", process, state.answered ? "1" : "0");
  }
  for (const Statistic& statistic : kStatistics) {
    const std::string name = metric_name(statistic);
    bool described = false;
    for (const auto& [process, state] : subjects) {
      if (!state.knows(statistic.field)) continue;
      if (!std::exchange(described, true)) {
        describe(name, statistic.meaning, statistic.kind == Statistic::Kind::kTotal);
      }
      sample(name, process, metric_value(statistic.unit, state.stats.*statistic.field));
    }
  }
}

}  // namespace

void show_stats(const std::vector<int>& process_ids, StatsFormat format) {
  // One worker that has just exited must not cost the figures of the others.
  std::vector<Subject> subjects;
  bool failed = false;
  for (const int id : process_ids) {
    try {
      Process process(id);
      const auto is_same = [&](const Subject& other) { return other.process.id() == process.id(); };
      if (std::ranges::any_of(subjects, is_same)) continue;
      LiveState state = read_live_state(process);
      subjects.push_back({std::move(process), std::move(state)});
    } catch (const Error& error) {
      print_note(error.what());
      failed = true;
    }
  }
  if (format != StatsFormat::kPrometheus) {
    std::ranges::for_each(subjects, format == StatsFormat::kJson ? print_json : print_text);
  } else if (!subjects.empty()) {
    print_prometheus(subjects);
  }
  if (failed) throw Error("");
}

}  // namespace gleaner::tools
