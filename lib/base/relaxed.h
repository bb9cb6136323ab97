// A value that threads share and that orders nothing else: a statistic, a hint, or a field that
// is written under a lock and may be read without it.
#pragma once

#include <atomic>

namespace gleaner {

template <typename T>
class Relaxed {
 public:
  constexpr Relaxed() = default;
  constexpr explicit Relaxed(T value) : value_(value) {}

  [[nodiscard]] T get() const { return value_.load(std::memory_order_relaxed); }
  // Loads that follow are not made ahead of this one.
  [[nodiscard]] T get_first() const { return value_.load(std::memory_order_acquire); }
  void set(T value) { value_.store(value, std::memory_order_relaxed); }
  T exchange(T value) { return value_.exchange(value, std::memory_order_relaxed); }
  void add(T amount) { fetch_add(amount); }
  T fetch_add(T amount) { return value_.fetch_add(amount, std::memory_order_relaxed); }
  void set_bits(T mask) { value_.fetch_or(mask, std::memory_order_relaxed); }
  void clear_bits(T mask) { value_.fetch_and(~mask, std::memory_order_relaxed); }

 private:
  std::atomic<T> value_{};
};

// Makes `level` at least `least`, whatever other threads raise it to meanwhile.
template <typename T>
void raise_to(std::atomic<T>& level, T least) {
  for (T now = level; now < least && !level.compare_exchange_weak(now, least);) {
  }
}

}  // namespace gleaner
