// `gleaner top`: a screen that is redrawn on a terminal, and rows like vmstat's anywhere else.
#include <fmt/core.h>
#include <langinfo.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <clocale>
#include <deque>

#include "lib/os/clock.h"
#include "lib/report/rate.h"
#include "lib/report/trace.h"
#include "tools/common/format.h"
#include "tools/common/live.h"
#include "tools/live/commands.h"

namespace gleaner::tools {
namespace {

using Field = LiveState::Field;

constexpr std::size_t kMostRemembered = 300;

class Watched {
 public:
  explicit Watched(int id) : process_(id) { history_.push_back(read_live_state(process_)); }

  void refresh() {
    try {
      LiveState state = read_live_state(process_);
      // After an exec the figures are another program's.
      if (state.stats.uptime_ns < now().stats.uptime_ns) history_.clear();
      history_.push_back(std::move(state));
      if (history_.size() > kMostRemembered) history_.pop_front();
      trouble_.clear();
    } catch (const ProcessEnded& error) {
      trouble_ = error.what();
      ended_ = true;
    } catch (const Error& error) {
      trouble_ = error.what();
    }
  }

  [[nodiscard]] bool has_ended() const { return ended_; }

  static std::string heading() {
    return layout("PID", "RESIDENT", "HEAP", "LIVE", "LEAKED", "LEAK/HOUR", "DISK", "CYCLES",
                  "STOP", "CPU");
  }

  [[nodiscard]] std::string row() const {
    if (!trouble_.empty()) return terminal_safe(trouble_) + "\n";
    const bool answered = now().answered;
    return layout(
        std::to_string(process_.id()), size(&gleaner_stats::resident_bytes),
        size(&gleaner_stats::heap_bytes), size(&gleaner_stats::live_bytes),
        size(&gleaner_stats::leaked_bytes), leak_per_hour(), size(&gleaner_stats::disk_bytes),
        answered ? std::to_string(now().stats.cycles) : "-",
        answered ? format_duration(now().stats.recent_longest_stop_ns) : "-", cpu_share());
  }

  [[nodiscard]] std::string panel(std::size_t columns) const {
    const LiveState& state = now();
    const gleaner_stats& stats = state.stats;
    std::string text = terminal_safe(process_.title());
    if (state.mode) text += fmt::format(", mode {}", name_of(*state.mode));
    if (state.answered) text += ", up " + format_duration(stats.uptime_ns);
    text += state.in_cycle ? ", in a cycle\n" : "\n";
    const auto plot = [&](std::string_view label, Field field) {
      if (!state.knows(field)) return;
      text += fmt::format("  {:<9}{:>9}  {}\n", label, size(field), sparkline(field, columns - 23));
    };
    plot("Resident", &gleaner_stats::resident_bytes);
    plot("Heap", &gleaner_stats::heap_bytes);
    plot("Live", &gleaner_stats::live_bytes);
    plot("Leaked", &gleaner_stats::leaked_bytes);
    if (state.answered) {
      text += fmt::format("  Leak     {:>9}  an hour; {} of {} on disk\n", leak_per_hour(),
                          size(&gleaner_stats::disk_bytes), size(&gleaner_stats::disk_limit_bytes));
      text += fmt::format("  Cycles   {:>9}  and {} cancelled; {} of one CPU\n",
                          format_count(stats.cycles), format_count(stats.cancelled_cycles),
                          cpu_share());
      text += fmt::format("  Stops    {:>9}  of late {} at most, {} as a rule\n",
                          format_count(stats.stops), format_duration(stats.recent_longest_stop_ns),
                          format_duration(stats.recent_median_stop_ns));
    }
    const std::string& remark = trouble_.empty() ? state.remark : trouble_;
    if (!remark.empty()) text += "  " + terminal_safe(remark) + "\n";
    return text + "\n";
  }

 private:
  template <typename... Cells>
  static std::string layout(const Cells&... cells) {
    return fmt::format("{:>7} {:>9} {:>9} {:>9} {:>9} {:>9} {:>9} {:>7} {:>8} {:>6}\n", cells...);
  }

  [[nodiscard]] const LiveState& now() const { return history_.back(); }

  [[nodiscard]] std::string size(Field field) const {
    return now().knows(field) ? format_size(now().stats.*field) : "-";
  }

  // Leaks come to light only in cycles, so this is from one cycle's end to another's. Until two
  // have been seen, it is over the program's life.
  [[nodiscard]] std::string leak_per_hour() const {
    const gleaner_stats& last = now().stats;
    if (last.cycles == 0) return "-";
    const gleaner_stats& first = std::ranges::find_if(history_, [](const LiveState& old) {
                                   return old.stats.cycles > 0;
                                 })->stats;
    if (first.last_cycle_unix_ns < last.last_cycle_unix_ns) {
      return format_size(per_hour(last.leaked_bytes - first.leaked_bytes,
                                  last.last_cycle_unix_ns - first.last_cycle_unix_ns));
    }
    const Nanos since = os::now(CLOCK_REALTIME) - static_cast<Nanos>(last.last_cycle_unix_ns);
    const Nanos life = static_cast<Nanos>(last.uptime_ns) - since;
    return life > 0 ? format_size(per_hour(last.leaked_bytes, life)) : "-";
  }

  [[nodiscard]] std::string cpu_share() const {
    if (!now().answered) return "-";
    const gleaner_stats& last = now().stats;
    const gleaner_stats first =
        history_.size() > 1 && history_.front().answered ? history_.front().stats : gleaner_stats{};
    return fmt::format("{:.1f}%", 100.0 * (last.collector_cpu_ns - first.collector_cpu_ns) /
                                      (last.uptime_ns - first.uptime_ns + 1));
  }

  // From zero to the highest value shown.
  [[nodiscard]] std::string sparkline(Field field, std::size_t width) const {
    using Levels = std::array<std::string_view, 8>;
    static const Levels levels = std::string_view(nl_langinfo(CODESET)) == "UTF-8"
                                     ? Levels{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}
                                     : Levels{"_", ".", "-", ":", "=", "+", "*", "#"};
    const auto first = history_.end() - std::min(width, history_.size());
    double highest = 1;
    for (auto at = first; at != history_.end(); ++at)
      highest = std::max<double>(highest, at->stats.*field);
    std::string line;
    for (auto at = first; at != history_.end(); ++at) {
      line += levels[static_cast<std::size_t>(at->stats.*field / highest * (levels.size() - 1))];
    }
    return line;
  }

  Process process_;
  std::deque<LiveState> history_;
  std::string trouble_;
  bool ended_ = false;
};

// It changes no mode of the terminal, so an interrupt leaves nothing to restore.
void draw_screen(const std::vector<Watched>& all, winsize window) {
  std::string screen;
  for (const Watched& watched : all) screen += watched.panel(std::max<int>(window.ws_col, 40));
  if (std::ranges::count(screen, '\n') >= window.ws_row) {
    screen = Watched::heading();
    for (const Watched& watched : all) screen += watched.row();
  }
  std::string drawing = "\x1b[H";
  for_each_line(screen, [&](std::string_view line) { drawing.append(line) += "\x1b[K\n"; });
  fmt::print("{}\x1b[J", drawing);
}

}  // namespace

void show_top(const TopRequest& request) {
  std::setlocale(LC_CTYPE, "");
  std::vector<Watched> all(request.process_ids.begin(), request.process_ids.end());
  for (std::uint64_t shown = 0; shown < request.count && !all.empty(); ++shown) {
    if (shown > 0) {
      os::sleep_for(request.interval);
      for (Watched& watched : all) watched.refresh();
    }
    if (winsize window{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_row > 0) {
      draw_screen(all, window);
    } else {
      if (shown == 0) fmt::print("{}", Watched::heading());
      for (const Watched& watched : all) fmt::print("{}", watched.row());
    }
    if (std::fflush(stdout) != 0) return;
    std::erase_if(all, [](const Watched& watched) { return watched.has_ended(); });
  }
}

}  // namespace gleaner::tools
