#include "scanner/setup.h"

#include "lib/heap/usage.h"
#include "scanner/class_tuning.h"
#include "scanner/collector.h"
#include "scanner/filter_signs.h"
#include "scanner/ledger.h"
#include "scanner/live/beacon.h"
#include "scanner/mark/exactness.h"
#include "scanner/sandbox.h"

namespace gleaner::scanner {
namespace {

// Padding smaller blocks would cost up to half their memory. Parking loses nothing without it, but
// buffers that hold their own end would keep each other alive.
constexpr std::size_t kPaddedWhenParking = 256;

void light_beacon(const Config& config) {
  live::beacon.mode = config.mode;
  live::beacon.heap_bytes = &heap::used_bytes;
  live::beacon.collector_level = &heap::policy.attention;
  live::beacon.invalid_frees = &heap::counters.invalid_frees;
}

// The more that hangs on a mark, the more is spent on getting it right.
void choose_exactness(const Config& config) {
  const bool trusts_mark = config.mode == Mode::kReclaim || config.mode == Mode::kReport;
  reads_absent_shared_pages = trusts_mark;
  mark_must_be_exact = trusts_mark || (config.mode != Mode::kOff && !config.report.empty());
  missed_pointer_does_harm = config.mode == Mode::kReclaim || config.quarantine;
  if (trusts_mark) heap::policy.padding = heap::kPaddingFrom<0>;
  if (trusts_mark || config.quarantine) always_scrub_up_to(kKiB);
  if (config.mode == Mode::kPark) heap::policy.padding = heap::kPaddingFrom<kPaddedWhenParking>;
}

}  // namespace

void configure(const Config& config) {
  note_launcher();
  if (config.trust_filter) trust_inherited_filter();
  open_ledger();
  light_beacon(config);
  choose_exactness(config);
  heap::policy.quarantines = config.quarantine;
  prepare_collector(config);
}

void announce_start(const Config& config) {
  live::beacon.serves_malloc = true;
  note_launcher();  // The first time may have been before libc had the environment.
  trace_start(config);
}

}  // namespace gleaner::scanner
