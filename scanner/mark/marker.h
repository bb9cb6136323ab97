// The tri-colour mark, on the collector's thread and on as many more as it is allowed. Only the
// collector uses it.
//
// Helpers exist only within a call of trace(), and only if it is long. So they are never there when
// a stop begins or the program changes its credentials. A busy tracer hands half of its grey spans
// to any that is idle.
#pragma once

#include "lib/heap/page_set.h"
#include "scanner/mark/tracer.h"

namespace gleaner::scanner {

class Marker {
 public:
  static constexpr std::size_t kMostThreads = 16;

  struct Help {
    FunctionRef<std::size_t()> threads_wanted;  // The caller's included. Asked now and then.
    std::size_t after_bytes;                    // Less work than this is done alone.
    bool gives_way = false;  // Helpers use only the time that other threads leave.
  };
  enum class Result { kDone, kStopped, kFaulted };

  // `give_up` is looked at between pieces of work, as the deadline is.
  Marker(MarkTable& table, const std::atomic<bool>& give_up) : table_(table), give_up_(give_up) {}

  // After each whitening. With `segments`, an address minus its block's size counts as a pointer,
  // which also keeps some leaks.
  void aim(bool segments);

  // Whether trace() leaves out the blocks on `pages` that were marked, and so scanned once.
  void rescan_only_new_blocks(bool only_new) { settings_.only_new = only_new; }

  // Looks for pointers in memory that is safe to read.
  void scan(Range memory) { lead_.scan_now(memory); }

  // Scans what is black on `pages`, removing them, and then until nothing is grey. If it was
  // stopped it can be called again to go on. It faults if the program protects a block meanwhile.
  Result trace(heap::PageSet& pages, Nanos deadline = kForever, const Help* help = nullptr);

  // False if part of a block that the program has protected could not be read.
  [[nodiscard]] bool read_everything() const { return read_everything_.get(); }
  [[nodiscard]] Nanos helpers_cpu() const { return helpers_cpu_.get(); }

 private:
  static void run_helper();
  void work(Tracer& tracer);
  void work_until_done(Tracer& tracer);
  bool rescan_next_slice(Tracer& tracer);
  void share(Tracer& tracer);
  bool wait_for_work(Tracer& tracer);
  void recruit(std::size_t work_done);
  void end(Result result);

  MarkTable& table_;
  const std::atomic<bool>& give_up_;
  MarkSettings settings_;
  Tracer lead_{table_, settings_};
  Relaxed<bool> read_everything_{true};
  Relaxed<Nanos> helpers_cpu_;

  // Of the call in progress.
  heap::PageSet* pages_ = nullptr;
  Nanos deadline_ = kForever;
  const Help* help_ = nullptr;
  bool helpers_give_way_ = false;

  os::Mutex mutex_;  // For the rest.
  std::size_t next_run_ = 0;
  Relaxed<bool> has_slices_;
  GreyQueue spare_;
  std::size_t threads_ = 1;
  Relaxed<std::size_t> idle_;
  Relaxed<bool> ended_;
  Result result_ = Result::kDone;
  os::Futex news_{0};
};

}  // namespace gleaner::scanner
