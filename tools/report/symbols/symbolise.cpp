#include "tools/report/symbols/symbolise.h"

#include <algorithm>
#include <unordered_map>

#include "tools/common/format.h"
#include "tools/common/progress.h"
#include "tools/report/symbols/source_map.h"

namespace gleaner::tools::report {
namespace {

// For one module, the first frame of each offset. The others follow it in Report::frames.
using FirstFrames = std::unordered_map<std::uint64_t, FrameId>;

void add_frames(Report& report, Address address, std::vector<SourcePlace> places) {
  for (SourcePlace& place : places) report.frames.push_back({std::move(place), address, true});
  report.frames.back().inlined = false;
}

}  // namespace

void symbolise(Report& report, const SearchPaths& paths) {
  std::unordered_map<std::int32_t, FirstFrames> first_frames;
  std::uint64_t addresses = 0;
  report.for_each_stack([&](const Stack& stack) {
    for (const Address address : stack.addresses) {
      addresses += first_frames[address.module].try_emplace(address.offset).second;
    }
  });

  // A module at a time, so that only one's debug information is in memory.
  Progress progress("Reading symbols", addresses);
  std::uint64_t done = 0;
  for (std::int32_t index = kNoModule; index < std::ssize(report.modules); ++index) {
    if (!first_frames.contains(index)) continue;
    ModuleFiles files;
    if (index != kNoModule) {
      files = find_files(report.modules[index], paths);
      report.modules[index].problem = terminal_safe(files.problem);
    }
    SourceMap map(std::move(files));
    for (auto& [offset, first] : first_frames[index]) {
      first = report.frames.size();
      // A return address may be on the next line, or past the function's end. The call is not.
      add_frames(report, {index, offset}, map.look_up(offset - 1));
      progress.update(++done);
    }
  }

  report.for_each_stack([&](Stack& stack) {
    for (const Address address : stack.addresses) {
      FrameId id = first_frames[address.module][address.offset];
      do {
        stack.frames.push_back(id);
      } while (report.frames[id++].inlined);
    }
  });
}

}  // namespace gleaner::tools::report
