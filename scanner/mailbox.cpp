#include "scanner/mailbox.h"

#include "lib/os/log.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/live/server.h"

namespace gleaner::scanner {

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
