// The slowest request and the RSS, for each short stretch of a run.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "bench/collector/heap.h"

namespace bench {

// It allocates nothing, so it is the same on every heap.
class Timeline {
 public:
  void note_request() {
    const double before = std::exchange(now_, seconds_now());
    slowest_ = std::max(slowest_, now_ - before);
    if (now_ - start_ < kStretch * static_cast<double>(count_ + 1) || count_ == kMost) return;
    moments_[count_++] = {now_ - start_, resident_mib(), slowest_};
    worst_ = std::max(worst_, std::exchange(slowest_, 0));
    now_ = seconds_now();
  }

  [[nodiscard]] double seconds() const { return now_ - start_; }
  [[nodiscard]] double worst_request() const { return std::max(worst_, slowest_); }

  void print() const {
    std::for_each_n(moments_.begin(), count_, [](const Moment& moment) {
      std::printf("moment %.3f %.1f %.4f\n", moment.seconds, moment.mib, moment.slowest * 1e3);
    });
  }

 private:
  static constexpr double kStretch = 0.025;
  static constexpr std::size_t kMost = 4096;

  struct Moment {
    double seconds;
    double mib;
    double slowest;
  };

  [[nodiscard]] double resident_mib() const {
    std::array<char, 128> text{};
    if (pread(statm_, text.data(), text.size() - 1, 0) <= 0) std::abort();
    char* after_size = nullptr;
    std::strtod(text.data(), &after_size);
    return std::strtod(after_size, nullptr) * getpagesize() / (1 << 20);
  }

  int statm_ = open("/proc/self/statm", O_RDONLY);
  std::array<Moment, kMost> moments_{};
  std::size_t count_ = 0;
  double start_ = seconds_now();
  double now_ = start_;
  double slowest_ = 0;
  double worst_ = 0;
};

}  // namespace bench
