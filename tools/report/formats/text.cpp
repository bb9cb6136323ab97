// The report for a person at a terminal.
#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

#include "lib/base/units.h"
#include "tools/common/format.h"
#include "tools/report/formats/formats.h"

namespace gleaner::tools::report {
namespace {

std::string sampling(const Process& process) {
  const std::string since =
      process.sampling_since_ns < kSecond
          ? ""
          : fmt::format(", since {} after the start", format_duration(process.sampling_since_ns));
  if (process.sample_interval == 0) return "";
  if (process.sample_interval == 1)
    return fmt::format("Sites count the bytes asked for, in every block{}.\n", since);
  return fmt::format("Sites estimate the bytes asked for, from one stack per {}{}.\n",
                     format_size(process.sample_interval), since);
}

std::string describe(const Misuse& misuse) {
  std::string text = misuse.kind;
  std::ranges::replace(text, '-', ' ');
  text += ", " + (misuse.count == 1 ? "once" : format_count(misuse.count, "time"));
  if (misuse.size > 0) text += fmt::format(", in a block of {}", format_size(misuse.size));
  if (misuse.kind == "write-after-free") text += "; the stack is that of the free";
  return text;
}

std::string rate(double bytes_per_hour) {
  return bytes_per_hour > 0 ? fmt::format(", {} an hour", format_size(bytes_per_hour)) : "";
}

// Its headers put up to a dozen frames, each some lines long, before the one that matters.
bool is_in_standard_library(const Frame& frame) {
  return frame.file.find("/include/c++/") != std::string::npos;
}

class TextWriter {
 public:
  TextWriter(const Report& report, std::size_t top) : report_(report), top_(top) {}

  std::string write() && {
    write_processes();
    write_lost();
    write_growing();
    write_misuse();
    write_suppressions();
    const std::vector<std::string> notes = caveats(report_);
    if (!notes.empty()) print("\nNOTES\n");
    for (const std::string& note : notes) print("  {}\n", note);
    return std::move(text_);
  }

 private:
  template <typename... Values>
  void print(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Values>(values)...);
  }

  [[nodiscard]] std::size_t shown_of(std::size_t count) const {
    return top_ == 0 ? count : std::min(top_, count);
  }

  void write_processes() {
    const std::vector<Process>& processes = report_.processes;
    const std::size_t shown = shown_of(processes.size());
    std::vector<std::string> methods;
    for (const Process& process : processes) {
      if (&process < processes.data() + shown) write_process(process);
      if (std::ranges::count(methods, sampling(process)) == 0) methods.push_back(sampling(process));
    }
    if (shown < processes.size()) print("And {} more.\n", format_count(processes.size() - shown));
    for (std::size_t at = 0; at < shown_of(methods.size()); ++at) text_ += methods[at];
  }

  void write_process(const Process& process) {
    const Totals& totals = process.totals;
    print("{}, pid {}, {} {}, mode {}, {}\n", process.executable, process.pid,
          process.exited ? "exited after" : "up", format_duration(process.uptime_ns), process.mode,
          format_count(totals.cycles, "cycle"));
    print("  {} lost", format_size(totals.lost_bytes));
    if (totals.parked_bytes > 0) print(", {} parked", format_size(totals.parked_bytes));
    if (totals.reclaimed_bytes > 0) print(", {} reclaimed", format_size(totals.reclaimed_bytes));
    print(", {} live, {} resident\n", format_size(totals.live_bytes),
          format_size(totals.resident_bytes));
  }

  void write_stack(const Stack& stack) {
    if (stack.frames.empty()) print("     (no call stack)\n");
    std::uint64_t folded = 0;
    for (std::size_t at = 0; at < stack.frames.size(); ++at) {
      const Frame& frame = report_.frames[stack.frames[at]];
      if (frame.inlined && is_in_standard_library(frame) && at + 1 < stack.frames.size() &&
          is_in_standard_library(report_.frames[stack.frames[at + 1]])) {
        ++folded;
        continue;
      }
      if (folded > 0) {
        print("     ({} inside the C++ library)\n",
              format_count(std::exchange(folded, 0), "frame"));
      }
      const std::string where = frame.line == 0 ? describe(report_, frame.address)
                                                : fmt::format("{}:{}", frame.file, frame.line);
      print("     {}  {}{}\n", frame.function.empty() ? "??" : frame.function.c_str(), where,
            frame.inlined ? " (inlined)" : "");
    }
  }

  [[nodiscard]] std::vector<const Site*> sites_by(Measure measure) const {
    std::vector<const Site*> sites;
    for (const Site& site : report_.sites) {
      if (bytes_of(site, measure) > 0) sites.push_back(&site);
    }
    std::ranges::stable_sort(sites, std::greater(),
                             [&](const Site* site) { return bytes_of(*site, measure); });
    return sites;
  }

  void write_sites(const std::vector<const Site*>& sites, Measure measure,
                   void (TextWriter::*write_figures)(const Site&)) {
    const std::size_t shown = shown_of(sites.size());
    std::uint64_t rest = bytes_of(report_, measure);
    for (std::size_t at = 0; at < shown; ++at) {
      print("\n{:>3}. ", at + 1);
      (this->*write_figures)(*sites[at]);
      if (is_estimate()) print(" ({})", format_count(sites[at]->samples, "sample"));
      print("\n");
      write_stack(sites[at]->stack);
      rest -= bytes_of(*sites[at], measure);
    }
    if (shown == sites.size()) return;
    print("\nAnd {} at {}; --top 0 shows all.\n", format_size(rest),
          format_count(sites.size() - shown, "smaller site"));
  }

  [[nodiscard]] bool is_estimate() const {
    return std::ranges::any_of(report_.processes,
                               [](const Process& process) { return process.sample_interval > 1; });
  }

  void write_lost() {
    const std::vector<const Site*> sites = sites_by(Measure::kLost);
    if (sites.empty()) {
      const bool is_clean =
          total(report_, &Totals::cycles) > 0 && total(report_, &Totals::lost_bytes) == 0;
      print("\n{}\n", is_clean ? "No leaks were found." : "No leaking site to show.");
      return;
    }
    print("\nLOST: {} at {}. Nothing points to this memory.\n",
          format_size(bytes_of(report_, Measure::kLost)), format_count(sites.size(), "site"));
    if (std::ranges::any_of(sites,
                            [](const Site* site) { return site->lost.doubtful_bytes > 0; })) {
      print("What is doubtful may still be in use, through pointers that the program hides.\n");
    }
    write_sites(sites, Measure::kLost, &TextWriter::write_lost_figures);
  }

  void write_lost_figures(const Site& site) {
    const Lost& lost = site.lost;
    print("{} in {}{}", format_size(lost.bytes), format_count(lost.blocks, "block"),
          rate(lost.bytes_per_hour));
    const auto part = [&](std::uint64_t bytes) {
      return bytes >= lost.bytes ? "all" : format_size(bytes);
    };
    if (lost.indirect_bytes > 0) print("; {} held by other lost blocks", part(lost.indirect_bytes));
    if (lost.doubtful_bytes > 0) print("; {} doubtful", part(lost.doubtful_bytes));
  }

  void write_growing() {
    const std::vector<const Site*> sites = sites_by(Measure::kGrowing);
    if (sites.empty()) return;
    print(
        "\nGROWING: {} at {}. The program still points to this memory, so gleaner cannot remove "
        "it.\n",
        format_size(bytes_of(report_, Measure::kGrowing)), format_count(sites.size(), "site"));
    write_sites(sites, Measure::kGrowing, &TextWriter::write_growing_figures);
  }

  void write_growing_figures(const Site& site) {
    const Reachable& reachable = site.reachable;
    print("grew by {} to {} in {}{}", format_size(reachable.grown_bytes),
          format_size(reachable.bytes), format_count(reachable.blocks, "block"),
          rate(reachable.bytes_per_hour));
  }

  void write_misuse() {
    const std::vector<Misuse>& misuse = report_.misuse;
    if (misuse.empty()) return;
    print("\nMISUSE: {} at which the program used the heap wrongly.\n",
          format_count(misuse.size(), "place"));
    const std::size_t shown = shown_of(misuse.size());
    for (std::size_t at = 0; at < shown; ++at) {
      print("\n{:>3}. {}\n", at + 1, describe(misuse[at]));
      write_stack(misuse[at].stack);
    }
    if (shown == misuse.size()) return;
    print("\nAnd {}; --top 0 shows all.\n", format_count(misuse.size() - shown, "rarer place"));
  }

  void write_suppressions() {
    if (report_.suppressions.empty()) return;
    print("\nSUPPRESSED\n  {:>10}  {:>10}\n", "lost", "grown");
    for (const Suppression& rule : report_.suppressions) {
      print("  {:>10}  {:>10}  leak:{}\n", format_size(rule.lost_bytes),
            format_size(rule.grown_bytes), rule.pattern);
    }
  }

  const Report& report_;
  std::size_t top_;
  std::string text_;
};

}  // namespace

std::string to_text(const Report& report, std::size_t top) {
  return TextWriter(report, top).write();
}

}  // namespace gleaner::tools::report
