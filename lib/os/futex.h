// Sleeping on a word, and the lock built on it.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <climits>
#include <cstdint>

#include "lib/os/clock.h"

namespace gleaner::os {

using Futex = std::atomic<std::uint32_t>;

// May return early for no reason.
inline void wait_while(Futex& word, std::uint32_t value, Nanos limit = kForever) {
  const timespec span = to_timespec(std::max<Nanos>(limit, 0));
  call(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, limit == kForever ? nullptr : &span);
}

inline void wake(Futex& word, int sleepers = INT_MAX) {
  call(SYS_futex, &word, FUTEX_WAKE_PRIVATE, sleepers);
}

// Wakes those who read the word before, and makes those about to sleep on it return at once.
inline void advance(Futex& word) {
  ++word;
  wake(word);
}

class Mutex {
 public:
  void lock() {
    if (!try_lock()) [[unlikely]]
      wait_for_lock();
  }
  bool try_lock(std::uint32_t flags = 0) {
    std::uint32_t expected = kUnlocked;
    // Acquire pairs with the release in unlock().
    return state_.compare_exchange_strong(expected, holder() | flags, std::memory_order_acquire);
  }
  void unlock() {
    if ((state_.exchange(kUnlocked, std::memory_order_release) & kContended) != 0) wake(state_, 1);
  }
  // For a signal handler, which may have interrupted the holder.
  [[nodiscard]] bool is_held_by_this_thread() const { return (state_ & ~kContended) == holder(); }
  // For the child of a fork, where the holder no longer exists.
  void reset() { state_ = kUnlocked; }

 private:
  enum : std::uint32_t { kUnlocked, kContended, kLocked };

  // Names the thread without a system call, above the two flags.
  static std::uint32_t holder() { return cpu::thread_pointer() / kPageSize * 4 | kLocked; }

  [[gnu::noinline]] void wait_for_lock() {
    // About as long as the heap's locks are held, and far less than sleeping costs.
    constexpr int kSpins = 100;
    for (int spin = 0; spin < kSpins; ++spin) {
      cpu::spin_hint();
      // Only a hint: try_lock() does the ordering.
      if (state_.load(std::memory_order_relaxed) == kUnlocked && try_lock()) return;
    }
    while (!try_lock(kContended)) {
      std::uint32_t seen = state_;
      if (seen != kUnlocked && state_.compare_exchange_strong(seen, seen | kContended)) {
        wait_while(state_, seen | kContended);
      }
    }
  }

  Futex state_{kUnlocked};
};

// Holds a lock for a scope. A function that needs the lock held takes one as a parameter.
class [[nodiscard]] Held {
 public:
  explicit Held(Mutex& mutex) : mutex_(mutex) { mutex_.lock(); }
  Held(const Held&) = delete;
  ~Held() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace gleaner::os
