#include "tools/common/silent_process.h"

#include <fmt/core.h>

#include <cstring>

#include "lib/base/address.h"
#include "lib/base/fields.h"
#include "scanner/live/beacon.h"
#include "tools/common/format.h"

namespace gleaner::tools {
namespace {

// The writable mappings of the library's file.
std::vector<Range> library_data(const Process& process, const Task& thread) {
  const std::optional<std::string> maps = thread.read("maps");
  if (!maps) throw process.out_of_reach();
  std::vector<Range> data;
  for_each_line(*maps, [&](std::string_view line) {
    Fields fields(line);
    const Range range{fields.number(16), fields.number(16)};
    const std::string_view file = line.substr(line.rfind('/') + 1);
    if (fields.word() == "rw-p" && file.find("libgleaner") != std::string_view::npos) {
      data.push_back(range);
    }
  });
  if (data.empty()) {
    throw Error(process.title() + " does not run on gleaner: it has not loaded libgleaner.so");
  }
  return data;
}

std::optional<live::Beacon> find_beacon(const Descriptor& memory, const std::vector<Range>& data) {
  for (const Range range : data) {
    std::string bytes(std::min(range.size(), 16 * kMiB), '\0');
    if (pread(memory.number(), bytes.data(), bytes.size(), range.start) < 0) continue;
    const std::size_t at =
        bytes.find(reinterpret_cast<const char*>(&live::kBeaconMark), 0, sizeof live::kBeaconMark);
    live::Beacon beacon;
    if (at == std::string::npos || bytes.size() - at < sizeof beacon) continue;
    std::memcpy(&beacon, &bytes[at], sizeof beacon);
    return beacon;
  }
  return std::nullopt;
}

void read_beacon(const live::Beacon& beacon, const Descriptor& memory, LiveState& state) {
  const auto learn = [&](LiveState::Field field, const void* address) {
    std::uint64_t value = 0;
    if (pread(memory.number(), &value, sizeof value, address_of(address)) == sizeof value) {
      state.learn(field, value);
    }
  };
  state.mode = beacon.mode;
  learn(&gleaner_stats::heap_bytes, beacon.heap_bytes);
  learn(&gleaner_stats::invalid_frees, beacon.invalid_frees);
  if (beacon.serves_malloc == 0) {
    state.remark = "gleaner is inactive: the program uses another malloc, or is still loading";
  } else if (const std::string_view why = live::text_of(beacon.obstacle); !why.empty()) {
    state.remark = fmt::format("it has no collector, because {}", why);
  } else if (state.remark.empty()) {
    learn(&gleaner_stats::goal_bytes, beacon.collector_level);
    state.remark = fmt::format("it has no collector yet; one starts when its heap reaches {}",
                               format_size(state.stats.goal_bytes));
  }
}

}  // namespace

bool has_collector(const Process& process) {
  return process.thread_named("gleaner-log").has_value();
}

LiveState examine_silent_process(const Process& process) {
  const Task thread = process.any_thread();
  const std::vector<Range> data = library_data(process, thread);
  LiveState state;
  if (has_collector(process)) {
    state.remark =
        "its collector takes no questions: GLEANER_LIVE is off, a sandbox refuses it a socket or a "
        "thread, or it is an older gleaner";
  }
  const Descriptor memory = thread.open("mem");
  if (const std::optional<live::Beacon> beacon = find_beacon(memory, data)) {
    read_beacon(*beacon, memory, state);
  } else if (state.remark.empty()) {
    state.remark = fmt::format(
        "it has no collector, which starts once the heap has grown by GLEANER_MIN_GROWTH; {}",
        memory ? "it runs another version of gleaner, whose figures cannot be read"
               : "reading its heap's figures needs the right to trace it");
  }
  return state;
}

}  // namespace gleaner::tools
