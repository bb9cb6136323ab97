// The collector's view of io_uring and aio: whether the record in queues.h can be trusted, and what
// it makes a root or keeps from being parked. Only the collector calls these.
#pragma once

#include "scanner/roots/careful_reader.h"
#include "scanner/roots/memory_map.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::roots {

// From best to worst.
enum class AsyncIo {
  kQuiet,  // No io_uring request can write before the next system call.
  kFollowed,
  kUnknown,
};

// Beside the program. It also finds rings that have no mapping, and forgets those that have ended.
AsyncIo survey_queues();
// Ask after the remark. It is true for good, since later marks do not look into what was parked in
// the kernel's hands. It says so once, and speaks for message queues too.
bool queues_forbid_reclaiming();
// Takes a fresh look at the mappings, so that the next pause need not.
void prepare_to_judge_queues();
AsyncIo judge_queues(const world::StoppedWorld& stopped);

void scan_queue_holds(Scan scan);
// Also scans the queues' own memory.
void scan_queues(const world::StoppedWorld& stopped, const MemoryMap& map, Scan scan);

// The pages that the kernel may touch during a pause. A program that hides its pointers can hand
// it a block that the mark took for a leak.
class HeldPages {
 public:
  HeldPages(const world::StoppedWorld& stopped, Range of_interest);
  [[nodiscard]] bool known() const { return known_; }
  // The kernel may write to others too, though not through a pin.
  [[nodiscard]] bool expect_late_writes() const { return unfollowed_; }
  void for_each_other_run(Range pages, FunctionRef<void(Range)> visit) const;

 private:
  bool unfollowed_;
  bool known_ = true;
  bool any_ = false;
};

}  // namespace gleaner::roots
