#include "tools/report/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <tuple>
#include <unordered_map>

#include "tools/common/format.h"

namespace gleaner::tools::report {
namespace {

void keep_latest_of_each_process(std::vector<Report>& reports) {
  const auto identity = [](const Report& report) {
    const Process& process = report.processes[0];
    return std::tie(process.pid, process.started_unix_ms, process.executable);
  };
  std::ranges::stable_sort(reports, [&](const Report& a, const Report& b) {
    if (identity(a) != identity(b)) return identity(a) < identity(b);
    return a.processes[0].uptime_ns > b.processes[0].uptime_ns;
  });
  const auto older =
      std::unique(reports.begin(), reports.end(),
                  [&](const Report& a, const Report& b) { return identity(a) == identity(b); });
  if (older == reports.end()) return;
  print_note(fmt::format("ignoring {} of a process that has a later one",
                         format_count(reports.end() - older, "report")));
  reports.erase(older, reports.end());
}

std::int32_t add_module(Report& report, const Module& module) {
  const auto known = std::ranges::find_if(report.modules, [&](const Module& other) {
    // Without a build id, only the time tells whether the file is still the one that was loaded.
    return other.file == module.file && other.build_id == module.build_id &&
           (!module.build_id.empty() || other.started_unix_ms == module.started_unix_ms);
  });
  const auto index = static_cast<std::int32_t>(known - report.modules.begin());
  if (known == report.modules.end()) report.modules.push_back(module);
  return index;
}

void add(Site& sum, const Site& site) {
  sum.samples += site.samples;
  for (const auto field : {&Lost::bytes, &Lost::blocks, &Lost::direct_bytes, &Lost::direct_blocks,
                           &Lost::indirect_bytes, &Lost::indirect_blocks, &Lost::doubtful_bytes}) {
    sum.lost.*field += site.lost.*field;
  }
  sum.lost.bytes_per_hour += site.lost.bytes_per_hour;
  for (const auto field : {&Reachable::bytes, &Reachable::blocks, &Reachable::grown_bytes}) {
    sum.reachable.*field += site.reachable.*field;
  }
  sum.reachable.bytes_per_hour += site.reachable.bytes_per_hour;
}

void add(Misuse& sum, const Misuse& misuse) {
  sum.count += misuse.count;
  sum.size = std::max(sum.size, misuse.size);
}

// For each frame, the first that names the same line. Compilers make several calls of one.
std::vector<FrameId> find_lookalikes(const std::vector<Frame>& frames) {
  std::unordered_map<std::string, FrameId> first;
  std::vector<FrameId> result;
  for (const Frame& frame : frames) {
    const auto id = static_cast<FrameId>(result.size());
    if (frame.line == 0) {
      result.push_back(id);
    } else {
      const auto place = fmt::format("{}\n{}\n{}", frame.function, frame.file, frame.line);
      result.push_back(first.try_emplace(place, id).first->second);
    }
  }
  return result;
}

template <typename Entry>
void combine(std::vector<Entry>& entries, auto key_of) {
  std::map<decltype(key_of(entries[0])), std::size_t> positions;
  std::vector<Entry> sums;
  for (Entry& entry : entries) {
    const auto [position, is_new] = positions.try_emplace(key_of(entry), sums.size());
    if (is_new) {
      sums.push_back(std::move(entry));
    } else {
      add(sums[position->second], entry);
    }
  }
  entries = std::move(sums);
}

}  // namespace

Report join(std::vector<Report> reports) {
  keep_latest_of_each_process(reports);
  Report joined;
  for (Report& report : reports) {
    std::vector<std::int32_t> new_index;
    new_index.reserve(report.modules.size());
    for (const Module& module : report.modules) new_index.push_back(add_module(joined, module));
    report.for_each_stack([&](Stack& stack) {
      for (Address& address : stack.addresses) {
        if (address.module != kNoModule) address.module = new_index[address.module];
      }
    });
    std::ranges::move(report.processes, std::back_inserter(joined.processes));
    std::ranges::move(report.sites, std::back_inserter(joined.sites));
    std::ranges::move(report.misuse, std::back_inserter(joined.misuse));
  }
  std::ranges::stable_sort(joined.processes, std::greater(),
                           [](const Process& process) { return process.totals.lost_bytes; });
  return joined;
}

void combine_stacks(Report& report, std::size_t depth) {
  report.for_each_stack([&](Stack& stack) {
    if (depth != 0 && stack.frames.size() > depth) stack.frames.resize(depth);
  });
  const std::vector<FrameId> lookalike = find_lookalikes(report.frames);
  const auto lines_of = [&](const Stack& stack) {
    std::vector<FrameId> lines = stack.frames;
    for (FrameId& id : lines) id = lookalike[id];
    return lines;
  };
  combine(report.sites, [&](const Site& site) { return lines_of(site.stack); });
  combine(report.misuse,
          [&](const Misuse& misuse) { return std::pair(misuse.kind, lines_of(misuse.stack)); });

  std::ranges::stable_sort(report.sites, std::greater(), [](const Site& site) {
    return std::tuple(site.lost.bytes, site.reachable.grown_bytes);
  });
  std::ranges::stable_sort(report.misuse, std::greater(), &Misuse::count);
}

}  // namespace gleaner::tools::report
