#include "tools/common/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "tools/common/format.h"

namespace gleaner::tools {

Progress::Progress(std::string label, std::uint64_t total)
    : label_(std::move(label)), total_(total), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::update(std::uint64_t done) {
  if (!on_terminal_) return;
  const Clock::time_point now = Clock::now();
  if (now < next_drawing_) return;
  next_drawing_ = now + std::chrono::milliseconds(100);

  constexpr std::size_t kWidth = 24;
  const double elapsed = std::chrono::duration<double, std::nano>(now - start_).count();
  std::string state = format_duration(elapsed);
  if (total_ != 0 && done != 0) {
    const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total_));
    const std::string bar(static_cast<std::size_t>(share * kWidth), '#');
    state = fmt::format("[{:<{}}] {:3.0f}%, {} left", bar, kWidth, share * 100,
                        format_duration(elapsed / share - elapsed));
  }
  // Wrapping is off meanwhile, or a long label would scroll.
  fmt::print(stderr, "\r\x1b[?7l{} {}\x1b[K\x1b[?7h", terminal_safe(label_), state);
  drawn_ = true;
}

void Progress::clear() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace gleaner::tools
