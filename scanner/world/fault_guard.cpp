#include "scanner/world/fault_guard.h"

#include <array>

namespace gleaner::world {
namespace {

// The compiler's own setjmp, since libc's reads a thread control block that we lack.
using Landing = std::array<void*, 5>;
constinit thread_local Landing* landing = nullptr;

}  // namespace

bool runs_without_fault(FunctionRef<void()> work) {
  Landing here;
  if (__builtin_setjmp(here.data()) != 0) {
    landing = nullptr;
    return false;  // With every signal blocked again, as in the handler.
  }
  landing = &here;
  os::change_mask(SIG_UNBLOCK, os::signal_bit(SIGSEGV));
  work();
  os::change_mask(SIG_BLOCK, os::signal_bit(SIGSEGV));
  landing = nullptr;
  return true;
}

bool absorb_collector_fault(siginfo_t& info, cpu::Context context) {
  if (landing == nullptr) return false;
  if (info.si_code > 0) __builtin_longjmp(landing->data(), 1);
  // Somebody sent it to the process, so it is the program's.
  context.signal_mask() = os::kAllSignals;
  os::call(SYS_kill, os::process_id(), SIGSEGV);
  return true;
}

}  // namespace gleaner::world
