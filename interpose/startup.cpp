// Reads the options, and wires the heap to the collector.
#include "interpose/startup.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>

#include "interpose/export.h"
#include "interpose/other_allocators.h"
#include "interpose/signal_stack.h"
#include "interpose/signals.h"
#include "lib/heap/allocator.h"
#include "lib/heap/fork.h"
#include "lib/os/arithmetic.h"
#include "lib/os/elf_image.h"
#include "lib/os/file.h"
#include "lib/os/log.h"
#include "lib/sampling/sampler.h"
#include "scanner/barrier/barrier.h"
#include "scanner/barrier/protection.h"
#include "scanner/collector.h"
#include "scanner/extra_threads.h"
#include "scanner/leaks/report.h"
#include "scanner/ledger.h"
#include "scanner/misuse.h"
#include "scanner/parking/parker.h"
#include "scanner/quarantine/watched_frees.h"
#include "scanner/roots/queues.h"
#include "scanner/roots/stacks.h"
#include "scanner/sandbox.h"
#include "scanner/setup.h"
#include "scanner/world/signal_actions.h"

extern "C" {
extern void* __libc_stack_end;
void _IO_list_lock();
void _IO_list_unlock();
void _IO_list_resetlock();
int __register_atfork(void (*)(), void (*)(), void (*)(), void*) noexcept;
}

namespace gleaner {

namespace {
constinit Config config;
}  // namespace

constinit const heap::Hooks heap::hooks{
    .before_first_use = interpose::ensure_started,
    .grew = scanner::heap_grew,
    .await_cycle =
        [] {
          if (!heap::holds_a_lock() && scanner::can_wait_for_collector()) scanner::collect();
        },
    .before_writing = barrier::unprotect_early,
    .let_go_of_pins = interpose::give_up_signal_stack_in,
    .thread_ends =
        [] {
          interpose::give_up_signal_stack_in({0, SIZE_MAX}), roots::note_thread_end();
        },
    .made_new = [](Range block) { barrier::unscanned.add(block); },
    .sampled = sampling::take_sample,
    .watch = scanner::watch_freed_block,
    .bad_free =
        [](BadFree kind, Address address, std::size_t size) {
          if (kind == BadFree::kForeign && interpose::free_in_other_allocator(address)) return;
          scanner::report_bad_free(config, kind, address, size);
        },
};

namespace interpose {
namespace {

constinit bool started = false;

const char* const* environment() {
  if (getauxval(AT_SECURE) != 0) return nullptr;
  if (environ != nullptr) return environ;
  // libc has not been initialised. The stack begins with the count, the arguments and a null.
  const auto* words = static_cast<const char* const*>(__libc_stack_end);
  return words + address_of(words[0]) + 2;
}

void read_options() {
  // The complaints go to the log that the options name, so they are read twice if there are any.
  static constinit bool has_complaints = false;
  load_config(config, environment(), [](const Text&) { has_complaints = true; });
  scanner::open_log(config);
  if (has_complaints) load_config(config, environment(), os::warn);
  if (const std::string_view obstacle = os::obstacle_to_collecting(); !obstacle.empty()) {
    if (config.mode != Mode::kOff || config.quarantine) {
      os::warn(Text() << "only allocating, as with GLEANER_MODE=off: " << obstacle);
    }
    config.mode = Mode::kOff;
    config.quarantine = false;
  }
  config.spill_dir = os::absolute_path(config.spill_dir.view());
}

[[gnu::constructor]] void on_load() {
  ensure_started();
  // The loader gives this reference whichever malloc the program uses.
  const auto in_use = reinterpret_cast<Address>(malloc);
  if (os::ElfImage::own().segment_at(in_use) == nullptr) {
    void* volatile trial = malloc(1);
    const bool reaches_us = heap::heap_range().contains(address_of(trial));
    free(trial);
    if (!reaches_us) return os::warn(Text() << "inactive: the program uses another malloc");
  }
  scanner::announce_start(config);
  leaks::begin_reporting();
  if (config.stress) scanner::start_collector();
}

// This comes after the program's own exit handlers and destructors, which may free much.
[[gnu::destructor]] void on_exit() {
  const cpu::DefaultArithmetic for_the_report;
  leaks::finish_reporting();
  scanner::extra_threads.start_no_more();
}

}  // namespace

void ensure_started() {
  if (started) [[likely]]
    return;
  started = true;
  const int saved_errno = errno;
  scanner::notice_inherited_filter();
  os::find_fast_clock();
  world::note_code_of_libc(code_of_libc());
  meet_other_allocator();
  meet_sigaction_wrapper();
  read_options();
  scanner::configure(config);
  leaks::configure(config);
  // Handlers that are registered first run closest to the fork, so all others may allocate.
  // glibc takes the lock on its list of streams after them, but its holder may be waiting for us.
  GLEANER_NEXT(__register_atfork)
  ([] { _IO_list_lock(), heap::lock_for_fork(); },
   [] { heap::unlock_after_fork(), _IO_list_unlock(); },
   [] { _IO_list_resetlock(), after_fork_in_child(); }, nullptr);
  errno = saved_errno;
}

void after_fork_in_child() {
  heap::unlock_after_fork();
  symbols_after_fork();
  parking::set_memory_locked(false);
  roots::queues_after_fork();
  leaks::reports_after_fork();
  scanner::collector_after_fork();
}

}  // namespace interpose
}  // namespace gleaner

GLEANER_EXPORT int __register_atfork(void (*before)(), void (*parent)(), void (*child)(),
                                     void* library) noexcept {
  gleaner::interpose::ensure_started();
  return GLEANER_NEXT(__register_atfork)(before, parent, child, library);
}
