#include "scanner/parking/parker.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "lib/heap/span_pool.h"
#include "lib/os/careful_read.h"
#include "scanner/parking/comebacks.h"
#include "scanner/parking/late_writes.h"
#include "scanner/parking/plan.h"
#include "scanner/parking/spill_file.h"
#include "scanner/quarantine/quarantine.h"
#include "scanner/roots/async_io.h"
#include "scanner/roots/memory_map.h"
#include "scanner/world/fault_guard.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::parking {
namespace {

using heap::State;

// One flush, and so one wait for the disk. The copy is resident while parking goes on.
constexpr std::size_t kBatchBytes = 8 * kMiB;
// One step in a stop: the clock is read between them.
constexpr std::size_t kStepBytes = kMiB;

// Up to this many, even a span that still drains is parked. More parks sooner, and lengthens the
// pauses.
constexpr std::size_t kFewMappings = 256;

constinit SpillFile spill;
constinit os::Region copies{kBatchBytes};
constinit os::List<Address> claimed{heap::kMaxUnits};
constinit os::List<Range> runs{heap::kMaxUnits * 8};
constinit os::List<Range> batch{kBatchBytes / kPageSize};
constinit os::List<Address> in_registers{std::size_t{1} << 25};  // Sorted.
constinit Relaxed<bool> memory_is_locked;

bool is_parked(Address address) {
  return heap::heap_range().contains(address) && heap::parked_pages.contains(address);
}

class Parker {
 public:
  explicit Parker(const Request& request) : request_(request) {}

  Outcome run() {
    claim_spans();
    choose_runs();
    if (runs.size() > 0) roots::prepare_to_judge_queues();
    batch.clear();
    bool going = runs.size() == 0 || copies.ensure(kBatchBytes);
    for (Range run : runs) {
      while (going && !run.empty()) {
        const Range piece = run.within(Range::sized(run.start, kBatchBytes - batch_bytes_));
        going = batch.push(piece);
        batch_bytes_ += piece.size();
        run.start = piece.end;
        if (going && batch_bytes_ == kBatchBytes) going = park_batch();
      }
    }
    if (going && batch_bytes_ > 0) park_batch();
    release_spans(SIZE_MAX);
    return outcome_;
  }

 private:
  // A claimed span is not allocated from, so its free slots stay free.
  void claim_spans() {
    claimed.clear();
    runs.clear();
    RangeJoiner joiner([](Range run) { std::ignore = runs.push(run); });
    heap::for_each_span([&](heap::LockedSpan& span) {
      const heap::Census census = span->census();
      if (census.dead() == 0 || is_spared(span->start, request_.cycle)) return;
      // Each mapping lengthens the pauses, and a span that still drains may soon need none.
      const bool drains =
          census.in_use < std::exchange(span->in_use_when_last_seen, census.in_use) &&
          census.in_use > 0;
      if (drains && !request_.thorough &&
          roots::mapping_counts().in_heap + 2 * runs.size() > kFewMappings) {
        // If the class is separated already, this is only the slow death of one site's blocks.
        if (span->bin.lane() == 0) count_stuck(*span, census);
        return;
      }
      bool held = false;
      for_each_white_run(*span, census, request_.thorough, [&](Range run) {
        held = held || (span->phase != heap::Span::Phase::kOwned && claimed.push(span->start) &&
                        span.claim());
        if (held) joiner(run);
      });
      if (!held) count_stuck(*span, census);
    });
  }

  void count_stuck(const heap::Span& span, const heap::Census& census) {
    // The whole span, since even one page that stays among parked ones costs two mappings.
    if (heap::is_draining(span, census) && census.in_use > 0 &&
        span.phase != heap::Span::Phase::kOwned) {
      outcome_.stuck[span.size_class] += span.memory().size();
    }
  }

  // We take at most a quarter of the mappings that the program has left.
  static void choose_runs() {
    const roots::MappingCounts counts = roots::mapping_counts();
    const std::size_t others = counts.in_use - counts.in_heap;
    const std::size_t budget = minus_or_zero(counts.limit, others) / 4;
    std::size_t used = counts.in_heap;
    std::sort(runs.begin(), runs.end(),
              [](Range one, Range other) { return one.size() > other.size(); });
    std::size_t kept = 0;
    for (const Range run : runs) {
      const bool merges = is_parked(run.start - 1) || is_parked(run.end);
      if (run.size() < (merges && used < budget ? 0 : shortest_run(used, budget))) continue;
      used += merges ? 0 : 2;
      runs[kept++] = run;
    }
    runs.truncate(kept);
    std::sort(runs.begin(), runs.end(),
              [](Range one, Range other) { return one.start < other.start; });
  }

  // What the program has freed is not written to disk.
  static void erase_free_slots(Range pages) {
    for (Address at = pages.start; at < pages.end;) {
      const heap::Span& span = heap::page_map.at(at).span();
      const Range part = pages.within({at, span.memory().end});
      const auto erase = [&](Range memory) {
        memory = memory.within(part);
        std::memset(pointer_to(memory.start), 0, memory.size());
      };
      for_each_word(span.slots_in(part), [&](std::size_t group, std::uint64_t mask) {
        for_each_run(span.free_slots(group) & mask, group * kWordBits,
                     [&](Range slots) { erase(span.slot_memory(slots)); });
      });
      erase({span.slot_memory({0, span.slots}).end, part.end});
      at = part.end;
    }
  }

  // For [leaks-hold-quarantine]. The collector will read no part of a block that has a parked page.
  void name_targets(Range run) {
    const Range first = heap::block_around(run.start);
    const Range rest{std::max(named_to_, first.empty() ? run.start : first.start),
                     std::max(run.end, heap::block_around(run.end - 1).end)};
    named_to_ = std::max(named_to_, rest.end);
    const auto readable = [](std::size_t index) {
      return ~(heap::parked_pages.word(index) | heap::custom_pages.word(index));
    };
    heap::PageSet::for_each_selected(
        rest, readable, [&](Range pages) { scanner::name_targets_of(pages.within(rest)); });
  }

  bool write_batch() {
    const bool reused = std::ranges::any_of(batch, [](Range run) { return spill.was_mapped(run); });
    const Address end = (batch.end() - 1)->end;
    if (!heap::parked_pages.cover(end) || !heap::file_backed_pages.cover(end)) return false;
    outcome_.disk_works = spill.prepare(request_.config, batch_bytes_, end, reused);
    char* copy = pointer_to<char>(copies.start());
    for (const Range run : batch) {
      const auto take_copy = [&] {
        erase_free_slots(run);
        if (heap::policy.quarantines) name_targets(run);
        std::memcpy(copy, pointer_to(run.start), run.size());
      };
      if (!outcome_.disk_works || !world::runs_without_fault(take_copy)) return false;
      outcome_.disk_works = spill.write(run, copy);
      copy += run.size();
    }
    outcome_.disk_works = outcome_.disk_works && spill.flush();
    return outcome_.disk_works;
  }

  // Returns whether the pages were replaced.
  bool swap(const world::StoppedWorld&, Range pages, const char* copy) {
    bool unchanged = false;
    const auto compare = [&] {
      unchanged = std::memcmp(pointer_to(pages.start), copy, pages.size()) == 0;
    };
    if (memory_is_locked.get() || heap::custom_pages.overlaps(pages) ||
        !world::runs_without_fault(compare) || !unchanged) {
      return false;
    }
    if (spill.map(pages)) {
      heap::file_backed_pages.add(pages);
      heap::parked_pages.add(pages);
      outcome_.parked += pages.size();
    } else if (os::map_new(pages) == 0) {
      std::memcpy(pointer_to(pages.start), copy, pages.size());
    } else {
      return false;
    }
    return true;
  }

  void swap_unless_held(const world::StoppedWorld& stopped, const roots::HeldPages& held,
                        Range pages, const char* copy) {
    const auto swap_piece = [&](Range part, const char* from) { return swap(stopped, part, from); };
    held.for_each_other_run(pages, [&](Range run) {
      const char* from = copy + (run.start - pages.start);
      if (held.expect_late_writes()) return swap_keeping_late_writes(run, from, swap_piece);
      swap_piece(run, from);
    });
  }

  // For [parked-under-free]. One stop is enough: a later `free` sees that its block has leaked.
  void note_registers(const world::StoppedWorld& stopped) {
    in_registers.clear();
    knows_registers_ = true;
    for (const world::StoppedThread& thread : stopped.threads()) {
      if (thread.frame == nullptr) continue;
      for_each_piece(cpu::Context(thread.frame).general_registers(), sizeof(Address),
                     [&](Range word) {
                       const Address value = *pointer_to<Address>(word.start);
                       if (heap::heap_range().contains(value))
                         knows_registers_ &= in_registers.push(value);
                     });
    }
    std::ranges::sort(in_registers);
  }

  [[nodiscard]] bool may_be_in_register(Range memory) const {
    const Address* next = std::ranges::lower_bound(in_registers, memory.start);
    return !knows_registers_ || (next != in_registers.end() && *next < memory.end);
  }

  // In as many stops as the pause target asks for.
  bool swap_batch() {
    const char* copy = pointer_to<char>(copies.start());
    for (Range* run = batch.begin(); run != batch.end();) {
      // Stops that follow at once are one long stop to the program.
      if (copy != pointer_to<char>(copies.start()))
        os::sleep_for(std::min(request_.config.pause, kMillisecond) / 4);
      const world::StoppedWorld stopped;
      if (!stopped.failure().empty()) return false;
      if (!knows_registers_) note_registers(stopped);
      const roots::HeldPages held(stopped, {run->start, (batch.end() - 1)->end});
      if (!held.known()) return false;
      const Nanos target = request_.config.pause;
      const Nanos deadline = std::max(stopped.began() + target / 2, os::now() + target / 4);
      do {
        const Range step = run->within(Range::sized(run->start, kStepBytes));
        swap_unless_held(stopped, held, step, copy);
        copy += step.size();
        run->start = step.end;
        if (run->empty()) ++run;
      } while (run != batch.end() && os::now() < deadline);
    }
    return true;
  }

  bool park_batch() {
    const bool parked = !request_.give_up && write_batch() && swap_batch();
    release_spans((batch.end() - 1)->end);
    batch.clear();
    batch_bytes_ = 0;
    request_.on_progress();
    return parked;
  }

  // Those that end at or before `limit`.
  void release_spans(Address limit) {
    for (; released_ < claimed.size(); ++released_) {
      heap::LockedSpan span(claimed[released_]);
      if (span->memory().end > limit) return;
      const std::size_t leaked_before = span->census().leaked;
      bool wholly_parked = false;
      heap::parked_pages.for_each_member(span->memory(), [&](Range pages) {
        span->change(span->slots_in(pages), State::kLeaked, State::kParked);
        heap::policy.classes[span->size_class].was_parked.set(true);
        wholly_parked = pages == span->memory();
      });
      const heap::Census census = span->census();
      outcome_.removed += minus_or_zero(leaked_before, census.leaked) * span->slot_size;
      count_stuck(*span, census);
      if (wholly_parked && census.in_use == 0 && census.parked > 0 &&
          !may_be_in_register(span->memory())) {
        span.make_dormant();
      } else {
        span.let_go();
      }
    }
  }

  const Request& request_;
  Outcome outcome_;
  std::size_t batch_bytes_ = 0;
  std::size_t released_ = 0;
  Address named_to_ = 0;
  bool knows_registers_ = false;
};

}  // namespace

Outcome park_leaks(const Request& request) {
  // The last quarter of the addresses is kept for the program to go on running in.
  if (memory_is_locked.get() || heap::heap_range().size() > os::kMaxHeapBytes / 4 * 3) {
    return {.disk_works = false};
  }
  spill.evict();
  const Outcome outcome = Parker(request).run();
  copies.wipe();
  return outcome;
}

bool set_memory_locked(bool locked) { return memory_is_locked.exchange(locked); }

DiskUse disk_use(const Config& config) { return {spill.written(), spill.limit(config)}; }

void open_spill_directory(const Config& config) { spill.begin_afresh(config); }

}  // namespace gleaner::parking
