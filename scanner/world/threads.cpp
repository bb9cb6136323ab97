#include "scanner/world/threads.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "lib/base/fields.h"
#include "lib/os/log.h"
#include "scanner/live/server.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/process_files.h"

namespace gleaner::world {

Condition condition_in(std::string_view stat) {
  constexpr std::uint64_t kExiting = 0x4;
  constexpr std::uint64_t kKernelWorker = 0x10 | 0x4000;  // For io_uring, and for vhost and KVM.
  // Older kernels set those bits in ordinary threads, which run a guest or have probed a device.
  const bool has_workers_name =
      std::ranges::any_of(std::array{"(iou-", "(vhost-", "(kvm-"},
                          [&](const char* start) { return stat.find(start) != stat.npos; });
  stat.remove_prefix(stat.rfind(')') + 1);
  Fields fields(stat);
  const std::string_view state = fields.word();
  const std::uint64_t flags = fields.skip(5).number();
  // An exiting thread still writes to memory, unless it is the zombie that heads the process.
  if ((flags & kExiting) != 0) return state == "Z" ? Condition::kExempt : Condition::kRunning;
  if ((flags & kKernelWorker) != 0 && has_workers_name) return Condition::kExempt;
  return state == "R" ? Condition::kRunning : Condition::kSleeping;
}

Condition condition_of(int thread) {
  Condition condition = Condition::kGone;
  const os::OpenFile file = process_files.of_thread(thread, "stat");
  const bool read =
      file.for_each_line([&](std::string_view line) { condition = condition_in(line); });
  if (!read && os::call(SYS_tgkill, process_files.process, thread, 0) != -ESRCH) {
    condition = Condition::kSleeping;
  }
  return condition;
}

bool has_stop_signal_pending(int thread) {
  const os::OpenFile file = process_files.of_thread(thread, "status");
  return (file.number_after("SigPnd:", 16).value_or(0) & kStopSignalBit) != 0;
}

bool is_own_thread(int thread) {
  return thread == process_files.collector || thread == os::log_relay_thread() ||
         thread == live::server_thread();
}

std::size_t count_own_threads() {
  return 1 + (os::log_relay_thread() != 0 ? 1 : 0) + (live::server_thread() != 0 ? 1 : 0);
}

std::size_t count_threads() {
  const std::size_t links = process_files.tasks.status().st_nlink;
  // The folder has a link for each thread, and two of its own.
  if (links > 2) return links - 2;
  std::size_t count = 0;
  std::ignore = process_files.tasks.for_each_number([&](int) { ++count; });
  return count;
}

bool program_is_alive() {
  if (!process_files.tasks.is_open() || count_threads() > count_own_threads() + 1) return true;
  bool alive = false;
  const bool read = process_files.tasks.for_each_number([&](int thread) {
    alive = alive || (!is_own_thread(thread) && condition_of(thread) != Condition::kExempt);
  });
  return alive || !read;
}

}  // namespace gleaner::world
