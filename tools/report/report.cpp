#include "tools/report/report.h"

#include <fmt/core.h>

#include "tools/common/format.h"

namespace gleaner::tools::report {

std::uint64_t bytes_of(const Site& site, Measure measure) {
  if (measure == Measure::kLost) return site.lost.bytes;
  return measure == Measure::kGrowing ? site.reachable.grown_bytes : site.reachable.bytes;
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

bool is_finding(const Site& site) { return site.lost.bytes > 0 || site.reachable.grown_bytes > 0; }

std::string describe(const Report& report, Address address) {
  if (address.module == kNoModule) return fmt::format("{:#x}", address.offset);
  const std::string& path = report.modules[address.module].path;
  return fmt::format("{}+{:#x}", path.substr(path.rfind('/') + 1), address.offset);
}

std::string label(const Report& report, const Frame& frame) {
  return frame.function.empty() ? describe(report, frame.address) : frame.function;
}

std::vector<std::string> caveats(const Report& report) {
  std::vector<std::string> result;
  for (const Process& process : report.processes) {
    if (process.totals.cycles == 0) {
      result.push_back(
          fmt::format("No cycle had run in process {}, so its leaks are not known.", process.pid));
    } else if (process.sample_interval == 0) {
      result.push_back(fmt::format(
          "Process {} recorded no call stacks. Start it with GLEANER_REPORT set, and without "
          "GLEANER_SAMPLE=off.",
          process.pid));
    }
    if (!process.stack_problem.empty()) {
      result.push_back(
          fmt::format("Process {} lacks call stacks: {}.", process.pid, process.stack_problem));
    }
  }
  if (const std::uint64_t lost = lost_without_site(report); lost > 0) {
    result.push_back(fmt::format(
        "{} was lost, but no lost block has a call stack. GLEANER_SAMPLE=all records every one.",
        format_size(lost)));
  }
  for (const Module& module : report.modules) {
    if (!module.problem.empty()) result.push_back(module.path + " " + module.problem);
  }
  return result;
}

std::uint64_t lost_without_site(const Report& report) {
  std::uint64_t at_sites = bytes_of(report, Measure::kLost);
  for (const Suppression& suppression : report.suppressions) at_sites += suppression.lost_bytes;
  return at_sites == 0 ? total(report, &Totals::lost_bytes) : 0;
}

}  // namespace gleaner::tools::report
