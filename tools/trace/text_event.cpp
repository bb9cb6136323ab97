// Reads the lines that lib/report/trace.cpp writes, and those of every release before.
#include "lib/report/trace.h"
#include "tools/trace/event.h"

namespace gleaner::tools::trace {
namespace {

constexpr std::size_t kAbsent = std::string_view::npos;

// Once something is not as expected, it stays failed.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  [[gnu::always_inline]] bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  [[gnu::always_inline]] void expect(std::string_view text) { failed_ |= !skip(text); }

  // A decimal number of `unit`s, and then `follower`.
  [[gnu::always_inline]] std::uint64_t number(std::string_view follower, std::uint64_t unit = 1) {
    const std::uint64_t value = decimal(unit);
    expect(follower);
    return value;
  }
  [[gnu::always_inline]] Nanos millis(std::string_view follower) {
    return number(follower, kMillisecond);
  }

  // Up to the next comma.
  std::string_view field() {
    const std::string_view text = rest_.substr(0, rest_.find(','));
    rest_.remove_prefix(text.size());
    return text;
  }

 private:
  [[nodiscard]] bool at_digit() const {
    return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9';
  }

  std::uint64_t decimal(std::uint64_t unit) {
    failed_ |= !at_digit();
    double value = 0;
    double scale = 1;
    for (; at_digit(); rest_.remove_prefix(1)) value = value * 10 + (rest_[0] - '0');
    if (skip(".")) {
      for (; at_digit(); rest_.remove_prefix(1), scale *= 10) value = value * 10 + (rest_[0] - '0');
    }
    value = value * static_cast<double>(unit) / scale;
    failed_ |= !(value < 0x1p63);
    return failed_ ? 0 : static_cast<std::uint64_t>(value);
  }

  std::string_view rest_;
  bool failed_ = false;
};

void read_go_fields(Cursor& line, CycleRecord& cycle) {
  cycle.cpu_percent = line.number("%: ");
  cycle.arming_stops = line.millis("+");
  cycle.concurrent = line.millis("+");
  cycle.remark_stops = line.millis(" ms clock, ");
  line.millis("+");
  cycle.held_back = line.millis("/");
  cycle.background_cpu = line.millis("/");
  line.millis("+");
  line.millis(" ms cpu, ");
  cycle.heap_at_start = line.number("->", kMiB);
  cycle.heap_at_end = line.number("->", kMiB);
  cycle.live = line.number(" MB, ", kMiB);
  cycle.goal = line.number(" MB goal, ", kMiB);
  cycle.stacks = line.number(" MB stacks, ", kMiB);
  cycle.globals = line.number(" MB globals, ", kMiB);
  cycle.processors = line.number(" P");
  cycle.forced = line.skip(" (forced)");
}

void read_own_fields(Cursor& line, CycleRecord& cycle) {
  line.expect(", ");
  cycle.leaked = line.number(" MB leaked, ", kMiB);
  cycle.parked = line.number(" MB parked, ", kMiB);
  cycle.dirty_pages = line.number(" dirty pages, barrier ");
  cycle.barrier = line.field();
  line.expect(", ");
  cycle.longest_stop = line.millis(" ms longest stop, ");
  cycle.sweep = line.millis(" ms sweep");
  while (line.skip(", ")) {
    const std::string_view remark = line.field();
    cycle.survey_only |= remark.starts_with("survey only");
    cycle.over_pause_target |= remark.starts_with("over pause target");
    if (remark.find(" blocks returned") != kAbsent)
      cycle.returned_blocks = Cursor(remark).number("");
  }
}

Verdict read_cycle(Cursor line, EventHandler handle) {
  Event event;
  CycleRecord& cycle = event.cycle;
  cycle.number = line.number(" @");
  if (line.failed()) return Verdict::kForeign;
  cycle.started = line.number("s ", kSecond);
  read_go_fields(line, cycle);
  if (!line.failed() && line.rest().empty()) return Verdict::kFromGo;
  read_own_fields(line, cycle);
  if (line.failed()) return Verdict::kDamaged;
  event.kind = Event::Kind::kCycle;
  if (cycle.forced) cycle.trigger = "forced";
  cycle.stop_time = std::max<std::uint64_t>(cycle.arming_stops + std::uint64_t(cycle.remark_stops),
                                            cycle.longest_stop);
  cycle.duration =
      std::uint64_t(cycle.concurrent) + cycle.arming_stops + cycle.remark_stops + cycle.sweep;
  handle(event);
  return Verdict::kRead;
}

Event read_message(std::string_view text) {
  Event event;
  if (Cursor line(text); line.skip(kStartLinePrefix)) {
    event.kind = Event::Kind::kStart;
    event.process = line.number("");
    while (line.skip(", ") && !line.skip("program ")) {
      const bool is_mode = line.skip("mode ");
      const std::string_view value = line.field();
      if (is_mode) event.mode = value;
    }
    event.program = line.rest();
    return event;
  }
  event.message = text.substr(text.find(' ') + 1);
  Cursor line(event.message);
  line.expect("cycle ");
  event.cycle.number = line.number(" cancelled: ");
  event.cycle.cancelled = line.rest();
  event.kind = line.failed() || line.rest().empty() ? Event::Kind::kWarning : Event::Kind::kCycle;
  return event;
}

}  // namespace

// The program may have left its own line unfinished, so ours can begin anywhere.
Verdict read_text_line(std::string_view line, EventHandler handle) {
  Verdict verdict = Verdict::kForeign;
  for (std::size_t at = line.find("gc "); at != kAbsent; at = line.find("gc ", at + 1)) {
    const Verdict attempt = read_cycle(Cursor(line.substr(at + 3)), handle);
    if (attempt == Verdict::kRead) return attempt;
    if (attempt != Verdict::kForeign) verdict = attempt;
  }
  const std::size_t at = line.rfind("gleaner: ");
  const auto has = [line](std::string_view word) { return line.find(word) != kAbsent; };
  if (at == kAbsent) return has("leaked,") && has("parked,") ? Verdict::kDamaged : verdict;
  handle(read_message(line.substr(at, line.find_last_not_of(" \t") + 1 - at)));
  return Verdict::kRead;
}

}  // namespace gleaner::tools::trace
