// `gleaner collect`: one whole cycle now, and what came of it.
#include <fmt/core.h>

#include <algorithm>

#include "tools/common/format.h"
#include "tools/common/live.h"
#include "tools/live/commands.h"

namespace gleaner::tools {
namespace {

void collect_one(const Process& process) {
  const gleaner_stats before = read_live_state(process).stats;
  const LiveState state = collect_now(process);
  const gleaner_stats& after = state.stats;
  if (after.forced_cycles == before.forced_cycles) {
    throw Error(fmt::format("nothing was collected in {}: {}", process.title(),
                            state.remark.empty() ? "the cycle was cancelled" : state.remark),
                Exit::kFinding);
  }
  const auto added = [&](LiveState::Field field) {
    return format_size(after.*field - before.*field);
  };
  const std::string removed = state.mode == Mode::kReclaim
                                  ? added(&gleaner_stats::reclaimed_bytes) + " reclaimed"
                                  : added(&gleaner_stats::parked_bytes) + " parked";
  fmt::print("{}: {} leaked, {}, {} live; resident {} -> {}\n", terminal_safe(process.title()),
             added(&gleaner_stats::leaked_bytes), removed, format_size(after.live_bytes),
             format_size(before.resident_bytes), format_size(after.resident_bytes));
}

}  // namespace

void collect(const std::vector<int>& process_ids) {
  Exit worst = Exit::kSuccess;
  for (const int id : process_ids) {
    try {
      collect_one(Process(id));
    } catch (const Error& error) {
      print_note(error.what());
      worst = std::max(worst, error.status());
    }
  }
  if (worst != Exit::kSuccess) throw Error("", worst);
}

}  // namespace gleaner::tools
