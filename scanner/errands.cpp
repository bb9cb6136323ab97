#include "scanner/errands.h"

#include "lib/heap/fork.h"
#include "lib/heap/page_set.h"
#include "lib/os/log.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/collector.h"
#include "scanner/live/server.h"
#include "scanner/parking/unparking.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::scanner {

void open_collector_files() {
  start_collector();
  repeat_on_collector(SYS_getpid, {});  // It takes no errand before it is ready.
}

void repeat_on_collector(long number, const std::array<long, 5>& arguments) {
  send_errand({number, arguments, -ESRCH});
}

void await_end_of_stops() {
  // A thread answers a stop only once it has returned from the last.
  const auto stop_once_more = [] {
    constexpr int kMostAttempts = 8;
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      if (world::StoppedWorld().failure().empty()) return;
      os::sleep_for(kMillisecond << attempt);
    }
  };
  if (world::last_stop.get() > 0) send_errand({SYS_getpid, {}, -ESRCH, stop_once_more});
}

void leave_to_program(Range memory) {
  const auto unpark = [] {
    const Errand& asked = *mailbox.errand;
    parking::unpark(Range::sized(asked.arguments[0], asked.arguments[1]));
  };
  // Pages that are custom already have settings, which replacing them would erase.
  heap::custom_pages.for_each_gap(memory.within(heap::heap_range()), [&](Range pages) {
    heap::custom_pages.add(pages);  // First, so that no more of them are parked.
    if (!heap::file_backed_pages.overlaps(pages)) return;
    if (heap::holds_a_lock() || !can_wait_for_collector()) return;
    start_collector();  // A forked child may have none.
    send_errand({SYS_getpid,
                 {os::as_argument(pages.start), os::as_argument(pages.size())},
                 -ESRCH,
                 unpark});
  });
}

CollectorAtRest::CollectorAtRest() {
  ++mailbox.rests;
  repeat_on_collector(SYS_getpid, {});
}

CollectorAtRest::~CollectorAtRest() {
  --mailbox.rests;
  os::advance(mailbox.doorbell);
}

void run_errand() {
  Errand* call = mailbox.errand;
  if (call == nullptr) return;
  if (mailbox.rests > 0) barrier::disarm_all_threads();
  if (call->first != nullptr) call->first();
  const auto make_call = [] {
    const Errand& asked = *mailbox.errand;
    const auto [first, second, third, fourth, fifth] = asked.arguments;
    return os::call(asked.number, first, second, third, fourth, fifth);
  };
  call->result = make_call();
  if (call->result >= 0) call->result = os::call_on_log_relay(make_call);
  if (call->result >= 0) call->result = live::call_on_server(make_call);
  mailbox.give_up = false;
  mailbox.errand = nullptr;
  os::advance(mailbox.progress);
}

}  // namespace gleaner::scanner
