#include "scanner/mark/marker.h"

#include "lib/os/thread.h"
#include "scanner/extra_threads.h"
#include "scanner/mark/encodings.h"
#include "scanner/world/fault_guard.h"

namespace gleaner::scanner {
namespace {

constinit os::List<Range> runs_to_rescan{heap::kMaxChunks};
constinit std::array<os::BareThread, Marker::kMostThreads> helpers;
constinit Marker* helped = nullptr;

}  // namespace

void Marker::aim(bool segments) {
  settings_.targets = targets_for(table_, segments);
  settings_.segments = segments;
}

bool Marker::rescan_next_slice(Tracer& tracer) {
  if (!has_slices_.get()) return false;
  Range slice;
  std::uint64_t members = 0;
  {
    const os::Held held(mutex_);
    while (members == 0 && next_run_ < runs_to_rescan.size()) {
      Range& run = runs_to_rescan[next_run_];
      slice = Range::sized(run.start, Tracer::kSlice);
      members = pages_->word(heap::Pages::index(slice.start) / kWordBits);
      run.start = slice.end;
      if (run.empty()) ++next_run_;
    }
    has_slices_.set(members != 0);
  }
  for_each_run(members, heap::Pages::index(slice.start), [&](Range indices) {
    pages_->remove(heap::Pages::memory(indices));
    tracer.rescan(heap::Pages::memory(indices));
  });
  return members != 0;
}

void Marker::share(Tracer& tracer) {
  const std::size_t size = tracer.grey.size();
  const bool large = size > 0 && tracer.grey.front().size_class == heap::kLargeClass;
  if (size < 2 && !large) return;
  {
    const os::Held held(mutex_);
    if (spare_.size() > 0) return;
    spare_.take_from(tracer.grey, divide_up(size, 2));
  }
  os::advance(news_);
}

// False when the mark has ended.
bool Marker::wait_for_work(Tracer& tracer) {
  for (bool counted = false;;) {
    const std::uint32_t seen = news_;
    {
      const os::Held held(mutex_);
      if (ended_.get()) return false;
      if (std::exchange(counted, true)) idle_.add(-1);
      if (spare_.size() > 0) {
        tracer.grey.take_from(spare_, divide_up(spare_.size(), idle_.get() + 1));
        return true;
      }
      if (idle_.fetch_add(1) + 1 == threads_) break;
    }
    // More work usually comes within a step, which is sooner than a sleeper wakes.
    constexpr Nanos kSpin = 30 * kMicrosecond;
    for (const Nanos end = os::now() + kSpin; news_ == seen && os::now() < end;) cpu::spin_hint();
    os::wait_while(news_, seen);
  }
  end(Result::kDone);
  return false;
}

void Marker::end(Result result) {
  const os::Held held(mutex_);
  ended_.set(true);
  result_ = std::max(result_, result);
  if (threads_ > 1) os::advance(news_);
}

// Shared marks cost more to change, so a list, which only one thread can follow, is left to one.
void Marker::recruit(std::size_t work_done) {
  constexpr std::size_t kLeastSpans = 8;  // A list keeps only one or two grey.
  const bool divisible = has_slices_.get() || lead_.grey.size() >= kLeastSpans ||
                         (lead_.grey.size() > 0 && lead_.grey.front().units >= kWordBits);
  if (help_ == nullptr || work_done < help_->after_bytes || !divisible) return;
  const std::size_t wanted = std::min(help_->threads_wanted(), kMostThreads);
  const os::Held held(mutex_);
  for (; threads_ < wanted && !ended_.get(); ++threads_) {
    if (threads_ == 1) {
      helped = this;
      settings_.shared = true;
    }
    if (extra_threads.start(helpers[threads_], run_helper) != 0) {
      help_ = nullptr;
      return;
    }
  }
}

void Marker::work_until_done(Tracer& tracer) {
  // Some tens of microseconds.
  constexpr std::size_t kWorkBetweenChecks = 64 * kKiB;
  const std::size_t work_before = tracer.work();
  std::size_t next_check = work_before + kWorkBetweenChecks;
  while (!ended_.get() && (rescan_next_slice(tracer) || tracer.step() || wait_for_work(tracer))) {
    if (idle_.get() > 0) share(tracer);
    if (tracer.work() < next_check) continue;
    next_check = tracer.work() + kWorkBetweenChecks;
    if (give_up_ || (deadline_ != kForever && os::now() > deadline_)) end(Result::kStopped);
    if (&tracer == &lead_) {
      recruit(tracer.work() - work_before);
    } else if (helpers_give_way_) {
      os::call(SYS_sched_yield);
    }
  }
  tracer.finish();
}

void Marker::work(Tracer& tracer) {
  if (!world::runs_without_fault([&] { work_until_done(tracer); })) end(Result::kFaulted);
  if (!tracer.read_everything()) read_everything_.set(false);
}

void Marker::run_helper() {
  Marker& marker = *helped;
  Tracer tracer(marker.table_, marker.settings_);
  marker.work(tracer);
  marker.helpers_cpu_.add(os::now(CLOCK_THREAD_CPUTIME_ID));
  const os::Held held(marker.mutex_);
  marker.spare_.take_from(tracer.grey, tracer.grey.size());
}

Marker::Result Marker::trace(heap::PageSet& pages, Nanos deadline, const Help* help) {
  runs_to_rescan.clear();
  bool listed = true;
  heap::page_heap.for_each_run_of_active_chunks(
      [&](Range run) { listed &= runs_to_rescan.push(run); });
  if (!listed) return Result::kFaulted;
  pages_ = &pages;
  deadline_ = deadline;
  help_ = help;
  helpers_give_way_ = help != nullptr && help->gives_way;
  next_run_ = 0;
  has_slices_.set(true);
  idle_.set(0);
  ended_.set(false);
  result_ = Result::kDone;

  work(lead_);
  for (std::size_t helper = 1; helper < threads_; ++helper) helpers[helper].join();
  threads_ = 1;
  settings_.shared = false;
  lead_.grey.take_from(spare_, spare_.size());
  return result_;
}

}  // namespace gleaner::scanner
