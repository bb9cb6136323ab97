#include "lib/os/scheduling.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "lib/base/fields.h"
#include "lib/os/file.h"

namespace gleaner::os {
namespace {

using Processors = std::array<std::uint32_t, 256>;
constinit Processors first_processors{};

// Each of these changes only what differs, since a security module may log an attempt.

void leave_real_time(int thread) {
  const long of_main = call(SYS_sched_getscheduler, process_id()) & ~long{SCHED_RESET_ON_FORK};
  const long wanted = of_main == SCHED_BATCH || of_main == SCHED_IDLE ? of_main : SCHED_OTHER;
  const sched_param no_priority{};
  if (call(SYS_sched_getscheduler, thread) != wanted) {
    call(SYS_sched_setscheduler, thread, wanted, &no_priority);
  }
}

void take_niceness_of_main(int thread) {
  constexpr long kNeutral = 20;  // The kernel answers with this less the niceness.
  const long wanted = call(SYS_getpriority, PRIO_PROCESS, process_id());
  if (wanted > 0 && call(SYS_getpriority, PRIO_PROCESS, thread) != wanted) {
    call(SYS_setpriority, PRIO_PROCESS, thread, kNeutral - wanted);
  }
}

// `thread` has the caller's CPUs. They may be more than at first, if the cgroup's have grown.
void unpin(int thread) {
  Processors present{};
  call(SYS_sched_getaffinity, 0, sizeof present, present.data());
  const auto holds = [](std::uint32_t all, std::uint32_t some) { return (some & ~all) == 0; };
  if (!std::ranges::equal(present, first_processors, holds)) {
    call(SYS_sched_setaffinity, thread, sizeof first_processors, first_processors.data());
  }
}

}  // namespace

void note_first_processors() {
  std::ignore = OpenFile(File::open_own("status")).for_each_line([](std::string_view line) {
    // Words of 32 bits with commas between them, the highest first.
    if (!line.starts_with("Cpus_allowed:")) return;
    const std::size_t words = std::ranges::count(line, ',') + 1;
    if (words > first_processors.size()) return;
    Fields fields(line);
    fields.skip(1);
    for (std::size_t word = words; word-- > 0;) first_processors[word] = fields.number(16);
  });
}

void schedule_ordinarily(int thread) {
  if (thread <= 0) return;  // The kernel would take it for the caller.
  leave_real_time(thread);
  take_niceness_of_main(thread);
  unpin(thread);
}

}  // namespace gleaner::os
