#include "tools/trace/read.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <list>
#include <set>
#include <tuple>
#include <utility>

#include "lib/report/trace.h"
#include "tools/common/error.h"
#include "tools/common/format.h"
#include "tools/common/input.h"

namespace gleaner::tools::trace {
namespace {

// Lines for a full standard error are dropped. A text trace has no process ids, so a longer gap is
// more likely another process, forked with its parent's count.
constexpr std::uint64_t kLongestGapInText = 8;
// The runs that a cycle is tried against. More would slow down a log of very many short processes.
constexpr std::size_t kMostRivals = 256;

// The cycles missing before one that could be the run's next, or nothing if it could not be.
std::optional<std::uint64_t> gap_before(const Run& run, std::uint64_t number, Nanos start) {
  if (number <= run.last_number || (start != 0 && start < run.last_start)) return std::nullopt;
  const std::uint64_t gap = number - run.last_number - 1;
  if (!run.is_json && gap > kLongestGapInText) return std::nullopt;
  return gap;
}

// Those who write under one name: one process id, or for the text format all of a log's source.
struct Writer {
  std::list<Run> runs;  // The last to write comes first.
  std::optional<Run> starting;
  bool starting_is_unsure = false;  // Several have started, and any may own the next first cycle.
};

class Sorter {
 public:
  explicit Sorter(bool keeps_cycles) : keeps_cycles_(keeps_cycles) {}

  void take(const Event& event, std::string_view source) {
    if (event.kind == Event::Kind::kWarning) trace_.warnings.add(event.message);
    if (event.kind == Event::Kind::kStart) start(writer_of(event, source), event, source);
    if (event.kind == Event::Kind::kCycle) run_of(event, source).add(event, keeps_cycles_);
  }

  Trace finish() {
    for (auto& [name, writer] : writers_) {
      join_pieces(writer.runs);
      std::ranges::move(writer.runs, std::back_inserter(trace_.runs));
    }
    std::ranges::stable_sort(trace_.runs, std::greater(),
                             [](const Run& run) { return run.totals.leaked; });
    return std::move(trace_);
  }

 private:
  Writer& writer_of(const Event& event, std::string_view source) {
    name_.first = event.is_json ? event.process : 0;
    name_.second = source;
    return writers_[name_];
  }

  static Run new_run(const Event& event, std::string_view source) {
    Run run;
    run.source = source;
    run.process = event.process;
    run.is_json = event.is_json;
    run.program = event.program;
    run.mode = event.mode;
    return run;
  }

  void start(Writer& writer, const Event& event, std::string_view source) {
    ++trace_.starts;
    writer.starting_is_unsure |= writer.starting && writer.starting->process != event.process;
    writer.starting = new_run(event, source);
  }

  Run& run_of(const Event& event, std::string_view source) {
    Writer& writer = writer_of(event, source);
    std::list<Run>& runs = writer.runs;
    auto best = runs.end();
    std::uint64_t least_gap = UINT64_MAX;
    std::size_t tried = 0;
    for (auto run = runs.begin(); run != runs.end() && least_gap != 0 && tried++ < kMostRivals;
         ++run) {
      const auto gap = gap_before(*run, event.cycle.number, event.cycle.started);
      if (gap && *gap < least_gap) std::tie(best, least_gap) = std::pair(run, *gap);
    }
    if (best != runs.end()) {
      runs.splice(runs.begin(), runs, best);
      return runs.front();
    }
    Run& run = runs.emplace_front(new_run(event, source));
    if (writer.starting && event.cycle.number == 1) {
      run.mode = writer.starting->mode;
      if (!std::exchange(writer.starting_is_unsure, false)) run = std::move(*writer.starting);
      writer.starting.reset();
    }
    return run;
  }

  // Rotated files are usually named newest first.
  static void join_pieces(std::list<Run>& runs) {
    runs.reverse();
    std::multimap<std::uint64_t, std::list<Run>::iterator> by_first_number;
    for (auto run = runs.begin(); run != runs.end(); ++run)
      by_first_number.emplace(run->first_number, run);
    while (!by_first_number.empty()) {
      Run& run = *by_first_number.extract(by_first_number.begin()).mapped();
      for (;;) {
        const auto [first, last] = by_first_number.equal_range(run.last_number + 1);
        const auto next = std::find_if(first, last, [&](const auto& entry) {
          return gap_before(run, entry.first, entry.second->first_start).has_value();
        });
        if (next == last) break;
        run.append(std::move(*next->second));
        runs.erase(by_first_number.extract(next).mapped());
      }
    }
  }

  bool keeps_cycles_;
  using Name = std::pair<std::uint64_t, std::string>;
  std::map<Name, Writer> writers_;
  Name name_;  // Kept, so that a look-up allocates nothing.
  Trace trace_;
};

struct FileFacts {
  std::size_t lines = 0;
  std::size_t read = 0;
  std::size_t damaged = 0;
  std::size_t first_damaged = 0;
  std::size_t unknown = 0;
  bool from_go = false;
  bool is_report = false;
  bool is_binary = false;
};

FileFacts read_file(const std::string& path, Sorter& sorter) {
  Input input(path);
  JsonReader json;
  FileFacts facts;
  while (const std::optional<LogLine> line = input.next_line()) {
    const auto take = [&](const Event& event) { sorter.take(event, line->source); };
    Verdict verdict = json.read_line(line->text, take);
    if (verdict == Verdict::kForeign) verdict = read_text_line(line->text, take);
    if (verdict == Verdict::kNewerVersion) {
      throw Error(
          fmt::format("{}, line {}: the trace is of a version above {}; use the command that came "
                      "with the library that wrote it",
                      input.name(), input.line_number(), kTraceVersion));
    }
    facts.lines += line->text.empty() ? 0 : 1;
    facts.read += verdict == Verdict::kRead ? 1 : 0;
    facts.unknown += verdict == Verdict::kUnknownKind ? 1 : 0;
    facts.from_go |= verdict == Verdict::kFromGo;
    if (verdict == Verdict::kDamaged && facts.damaged++ == 0)
      facts.first_damaged = input.line_number();
    if (facts.read == 0) {
      facts.is_binary |= line->text.find('\0') != std::string_view::npos;
      facts.is_report |= facts.lines <= 3 &&
                         line->text.find("report\"") != std::string_view::npos &&
                         line->text.find("gleaner") != std::string_view::npos;
    }
  }
  return facts;
}

std::string why_no_trace(const FileFacts& facts) {
  if (facts.lines == 0) return "is empty; GLEANER_TRACE=1 or json writes a trace";
  if (facts.is_binary) return "is not text";
  if (facts.is_report) return "is a leak report, which `gleaner report` reads";
  if (facts.damaged > 0)
    return fmt::format("has no whole event: line {} is cut short or changed", facts.first_damaged);
  if (facts.unknown > 0) return "has no other event";
  if (facts.from_go) return "holds the gctrace of a Go program, and none of gleaner's";
  return "holds no line of gleaner's; was GLEANER_TRACE set, and is this where GLEANER_LOG or "
         "standard error went?";
}

}  // namespace

Trace read_trace(const std::vector<std::string>& paths, bool keeps_cycles) {
  Sorter sorter(keeps_cycles);
  std::vector<std::string> useless;
  std::set<std::filesystem::path> seen;
  bool any_event = false;
  for (const std::string& path : paths) {
    std::error_code missing;
    if (!seen.insert(std::filesystem::weakly_canonical(path, missing)).second && !missing) continue;
    const FileFacts facts = read_file(path, sorter);
    any_event |= facts.read > 0;
    if (facts.unknown > 0) {
      print_note(fmt::format("{}: left out {} of a kind that this version does not know",
                             input_name(path), format_count(facts.unknown, "event")));
    }
    if (facts.read == 0) {
      useless.push_back(input_name(path) + " " + why_no_trace(facts));
    } else if (facts.damaged > 0) {
      print_note(fmt::format("{}: left out {} cut short or changed, from line {}", input_name(path),
                             format_count(facts.damaged, "line"), facts.first_damaged));
    }
  }
  if (!any_event) throw Error(useless.front());
  // Among many logs, those of processes that had nothing to say are no news.
  if (useless.size() <= 3) std::ranges::for_each(useless, print_note);
  return sorter.finish();
}

}  // namespace gleaner::tools::trace
