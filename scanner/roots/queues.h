// What the kernel holds for io_uring rings and aio contexts, both called queues here. The wrappers
// in interpose/async_io.cpp keep the record, and the collector reads it: see async_io.h.
//
// Invariant [held-until-completed]: in a followed queue, what a request hands the kernel is a root,
// and is not parked, from before its submission until its completion is in the queue's own memory.
// Once a queue has not been followed, nothing is reclaimed, and unfollowed_queues.h says what may
// be parked.
#pragma once

#include <linux/io_uring.h>

#include <array>
#include <span>

#include "lib/base/function_ref.h"
#include "lib/os/futex.h"
#include "scanner/roots/holds.h"

namespace gleaner::roots {

// One more is not followed.
inline constexpr std::size_t kMostQueues = 1024;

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

// The whole table, with the entries that are not in use. Nothing in it ever moves.
std::span<Queue> queues();
bool queues_are_lost_for_good();
// Whether the kernel has taken a request that no wrapper saw.
bool was_bypassed(const Queue::State& state);
// For a ring whose descriptor has been closed. A mapping would keep it going. The lock is
// new_queue_mutex().
void retire_if_unmapped(const os::Held&, Queue& queue);

}  // namespace gleaner::roots
