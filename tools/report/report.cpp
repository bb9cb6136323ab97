#include "tools/report/report.h"

#include <fmt/format.h>

#include <map>

#include "tools/common/format.h"

namespace gleaner::tools::report {
namespace {

bool recorded_every_block(const Process& process) {
  return process.sample_interval == 1 && process.sampling_since_ns == 0;
}

// The totals of the chosen processes, if no site has lost anything, suppressed or not.
std::uint64_t lost_at_no_site(const Report& report, bool with_every_block_recorded) {
  std::uint64_t at_sites = bytes_of(report, Measure::kLost);
  for (const Suppression& suppression : report.suppressions) at_sites += suppression.lost_bytes;
  if (at_sites > 0) return 0;
  std::uint64_t sum = 0;
  for (const Process& process : report.processes) {
    if (recorded_every_block(process) == with_every_block_recorded)
      sum += process.totals.lost_bytes;
  }
  return sum;
}

}  // namespace

std::uint64_t bytes_of(const Site& site, Measure measure) {
  return measure == Measure::kLost ? site.lost.bytes : site.reachable.grown_bytes;
}

std::uint64_t bytes_of(const Report& report, Measure measure) {
  std::uint64_t sum = 0;
  for (const Site& site : report.sites) sum += bytes_of(site, measure);
  return sum;
}

std::uint64_t total(const Report& report, std::uint64_t Totals::*field) {
  std::uint64_t sum = 0;
  for (const Process& process : report.processes) sum += process.totals.*field;
  return sum;
}

std::string describe(const Report& report, Address address) {
  if (address.module == kNoModule) return fmt::format("{:#x}", address.offset);
  const std::string& path = report.modules[address.module].path;
  return fmt::format("{}+{:#x}", path.substr(path.rfind('/') + 1), address.offset);
}

std::string label(const Report& report, const Frame& frame) {
  return frame.function.empty() ? describe(report, frame.address) : frame.function;
}

std::vector<std::string> caveats(const Report& report) {
  // A server's workers mostly have the same to say, and say it once.
  std::map<std::string, std::vector<std::uint64_t>> processes_with;
  for (const Process& process : report.processes) {
    const auto note = [&](const std::string& what) { processes_with[what].push_back(process.pid); };
    if (process.totals.cycles == 0) {
      note("No cycle had run, so the leaks are not known");
    } else if (process.sample_interval == 0) {
      note("No call stacks were being recorded; GLEANER_SAMPLE=off prevents it");
    }
    if (!process.stack_problem.empty()) note("Call stacks are not whole: " + process.stack_problem);
  }
  std::vector<std::string> result;
  result.reserve(processes_with.size());
  for (const auto& [what, ids] : processes_with) {
    result.push_back(fmt::format("{} (pid {}).", what, fmt::join(ids, ", ")));
  }
  if (const std::uint64_t lost = lost_without_site(report); lost > 0) {
    result.push_back(fmt::format(
        "{} was lost, but no lost block has a call stack. GLEANER_SAMPLE=all records every one.",
        format_size(lost)));
  }
  if (const std::uint64_t lost = lost_at_no_site(report, true); lost > 0) {
    result.push_back(
        fmt::format("The {} once found lost was freed or reached later, or came from the parent "
                    "of a fork.",
                    format_size(lost)));
  }
  for (const Module& module : report.modules) {
    if (!module.problem.empty()) result.push_back(module.path + " " + module.problem);
  }
  return result;
}

std::uint64_t lost_without_site(const Report& report) { return lost_at_no_site(report, false); }

}  // namespace gleaner::tools::report
