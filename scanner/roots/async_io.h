// What the kernel holds for io_uring rings and aio contexts, both called queues here. The wrappers
// in interpose/async_io.cpp keep the record, and the collector reads it.
//
// Invariant [held-until-completed]: in a followed queue, what a request hands the kernel is a root,
// and is not parked, from before its submission until its completion is in the queue's own memory.
// Once a queue has not been followed, nothing is reclaimed, and unfollowed_queues.h says what may
// be parked.
#pragma once

#include <linux/io_uring.h>

#include <array>

#include "scanner/roots/careful_reader.h"
#include "scanner/roots/holds.h"
#include "scanner/roots/memory_map.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::roots {

struct Queue {
  enum Part { kSubmissions, kCompletions, kRequests, kParts };
  static constexpr int kLengthShift = 48;

  // All that starts afresh with each queue.
  struct State {
    bool in_use = false;
    int file = -1;  // Stays so for aio.
    std::uint64_t inode = 0;
    io_uring_params layout{};
    std::array<Range, kParts> parts{};  // Where the program has mapped them.
    std::uint32_t noted = 0;            // The position of the first submission that is not held.
    std::uint32_t seen = 0;             // And of the first completion that has not been looked at.
  };

  os::Mutex mutex;
  State state;
  Relaxed<bool> lost;  // It has done something that we could not follow.
  Holds requests;      // By user_data, or by control block.
  Holds buffers;       // Registered ones, by index.
  Holds provided;      // By group and id.
  Holds buffer_rings;  // By group. Above each address is the number of entries.
};

// For the program's threads.

// What calls know a queue by. That of an aio context is its address.
inline Address name_of_ring(int file) { return Address{static_cast<unsigned>(file)} << 1 | 1; }

// Is empty if no followed queue has that name.
class [[nodiscard]] LockedQueue {
 public:
  explicit LockedQueue(Address name);
  LockedQueue(const LockedQueue&) = delete;
  ~LockedQueue();
  explicit operator bool() const { return queue_ != nullptr; }
  Queue& operator*() const { return *queue_; }
  Queue* operator->() const { return queue_; }

 private:
  Queue* queue_ = nullptr;
};

// Is held from before a queue is made until it is added, so that the collector meets no stranger.
os::Mutex& new_queue_mutex();
void add_queue(const os::Held&, Address name, const Queue::State& state);

// If no queue has that name, it may be an alias for any, and all are lost.
void lose_queue(Address name);
// For a ring that has no mapping to show when it has ended.
void lose_queues_for_good();

// `unmap()` returns whether it did. No wrapper reads a queue's memory once it may be gone.
void unmap_queues(Range memory, FunctionRef<bool()> unmap);

void queues_after_fork();

// For the collector.

// From best to worst.
enum class AsyncIo {
  kQuiet,  // No io_uring request can write before the next system call.
  kFollowed,
  kUnknown,
};

// Beside the program. It also finds rings that have no mapping, and forgets those that have ended.
AsyncIo survey_queues();
// Ask after the remark. It is true for good, since later marks do not look into what was parked in
// the kernel's hands. It says so once.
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
