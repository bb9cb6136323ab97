// The option table, and the reading of the environment through it. This runs inside the first
// malloc, so it allocates nothing and needs nothing initialised.
#include "lib/config/options.h"

#include <algorithm>
#include <array>
#include <optional>

#include "lib/config/parse.h"

namespace gleaner {
namespace {

// A reader gives the value for a field of Config, or nothing if it refuses the text. Where the
// field is itself optional, the outer level is the refusal.
using Limit = std::optional<std::uint64_t>;

bool is_off(std::string_view text) {
  return text != "0" && (parse_switch(text) == false || is_one_of(text, {"never", "none"}));
}

std::optional<Mode> read_mode(std::string_view text) {
  if (is_one_of(text, {"park"})) return Mode::kPark;
  if (is_one_of(text, {"reclaim"})) return Mode::kReclaim;
  if (is_one_of(text, {"report"})) return Mode::kReport;
  if (is_off(text)) return Mode::kOff;
  return std::nullopt;
}

std::optional<BarrierKind> read_barrier(std::string_view text) {
  if (is_one_of(text, {"auto"})) return BarrierKind::kAuto;
  if (is_one_of(text, {"mprotect"})) return BarrierKind::kMprotect;
  if (is_one_of(text, {"uffd", "userfaultfd"})) return BarrierKind::kUffd;
  if (is_off(text)) return BarrierKind::kNone;
  return std::nullopt;
}

std::optional<Limit> read_percent(std::string_view text) {
  if (is_off(text)) return Limit{};
  if (const Limit percent = parse_percent(text)) return percent;
  return std::nullopt;
}

std::optional<Limit> read_spill_limit(std::string_view text) {
  if (is_one_of(text, {"auto"})) return Limit{};
  if (const Limit bytes = parse_size(text)) return bytes;
  return std::nullopt;
}

std::optional<Limit> read_memory_limit(std::string_view text) {
  if (is_one_of(text, {"auto"})) return Limit{};
  if (is_off(text) || is_one_of(text, {"max", "unlimited"})) return Limit{kLargestSize};
  // No process fits in less: a smaller number has lost its unit.
  if (const Limit bytes = parse_size(text); bytes >= kMiB) return bytes;
  return std::nullopt;
}

std::optional<Nanos> read_period(std::string_view text) {
  return is_off(text) ? kForever : parse_duration(text);
}

std::optional<Text> read_path(std::string_view text) {
  if (text.size() > kLongestPath) return std::nullopt;
  return Text{} << text;
}

std::optional<Text> read_log(std::string_view text) {
  return is_one_of(text, {"stderr", "-"}) ? Text{} : read_path(text);
}

std::optional<Text> read_report(std::string_view text) {
  return text == "0" || is_off(text) ? Text{} : read_path(text);
}

std::optional<TraceFormat> read_trace(std::string_view text) {
  if (is_one_of(text, {"json", "jsonl"})) return TraceFormat::kJson;
  const std::optional<bool> on = is_one_of(text, {"text"}) ? true : parse_switch(text);
  if (!on) return std::nullopt;
  return *on ? TraceFormat::kText : TraceFormat::kOff;
}

std::optional<Limit> read_sample(std::string_view text) {
  if (is_off(text)) return Limit{};
  if (is_one_of(text, {"all", "every"})) return Limit{1};
  if (const Limit bytes = parse_size(text); bytes >= 1 && bytes <= kGiB) return bytes;
  return std::nullopt;
}

std::optional<bool> read_free(std::string_view text) {
  if (!is_one_of(text, {"now", "quarantine"})) return std::nullopt;
  return is_one_of(text, {"quarantine"});
}

std::optional<bool> read_bad_free(std::string_view text) {
  if (!is_one_of(text, {"log", "abort"})) return std::nullopt;
  return is_one_of(text, {"abort"});
}

template <auto Field, auto Read>
bool store(Config& config, std::string_view text) {
  const auto value = Read(text);
  if (value) config.*Field = *value;
  return value.has_value();
}

constexpr std::string_view kSwitch = "1 or 0 (on or off, yes or no)";
constexpr std::string_view kPath = "a path of up to 900 bytes";
static_assert(kLongestPath == 900 && kLargestPercent == 100'000, "The table quotes these.");

constexpr std::array kOptions{
    Option{"MODE", "park", store<&Config::mode, read_mode>, "park, reclaim, report or off",
           "What happens to leaks: `park` moves them to disk, losslessly; `reclaim` reuses their "
           "memory; `report` finds them and leaves them alone; `off` is the allocator only."},
    Option{"FREE", "now", store<&Config::quarantine, read_free>, "now or quarantine",
           "When a freed block may be reused. `quarantine` waits until no pointer to it remains."},
    Option{"BAD_FREE", "log", store<&Config::abort_on_bad_free, read_bad_free>, "log or abort",
           "What follows a double free, or a free of something that is no block. With `log` the "
           "call does nothing else."},
    Option{"BARRIER", "auto", store<&Config::barrier, read_barrier>, "auto, mprotect, uffd or none",
           "How writes are tracked during a cycle. `auto` takes the cheapest way that works."},
    Option{"PERCENT", "100", store<&Config::percent, read_percent>,
           "a percentage from 0 to 100000, or off",
           "Growth over the live heap that starts a cycle, like `GOGC`."},
    Option{"MIN_GROWTH", "16M", store<&Config::min_growth, parse_size>,
           "a size such as 512K, 64M or 1.5G", "Growth below this starts no cycle."},
    Option{"MEMORY_LIMIT", "auto", store<&Config::memory_limit, read_memory_limit>,
           "a size of at least 1M such as 512M or 1.5G, auto or off",
           "A soft limit: cycles come sooner near it, like `GOMEMLIMIT`. `auto` follows the lower "
           "of the cgroup's `memory.max` and `memory.high`."},
    Option{"PERIOD", "2m", store<&Config::period, read_period>,
           "a time with its unit such as 90s or 1m30s, from 1ns to 365d, or off",
           "A heap that has grown by `GLEANER_MIN_GROWTH` is collected at least this often."},
    Option{"PAUSE", "1ms", store<&Config::pause, parse_duration>,
           "a time with its unit such as 500us or 2ms, from 1ns to 365d",
           "The target for one stop of the program."},
    Option{"SPILL_DIR", "/var/tmp", store<&Config::spill_dir, read_path>, kPath,
           "The directory that holds the unlinked file of parked memory."},
    Option{"SPILL_LIMIT", "auto", store<&Config::spill_limit, read_spill_limit>,
           "a size such as 512M or 20G, or auto",
           "Disk that parking may use; past it, leaks stay in memory. `auto` is half the free "
           "space."},
    Option{"TRACE", "0", store<&Config::trace, read_trace>,
           "1 or 0 (on or off, yes or no), or json",
           "Logs each cycle: `1` as a line in the format of Go's `gctrace`, `json` as JSON Lines."},
    Option{"LOG", "stderr", store<&Config::log, read_log>, "a path of up to 900 bytes, or stderr",
           "The file that the trace and warnings are appended to. `%p` is the process id."},
    Option{"REPORT", "off", store<&Config::report, read_report>,
           "a path of up to 900 bytes, or off",
           "The file for the report of leaking call stacks, replaced after each cycle and at exit. "
           "`%p` is the process id."},
    Option{"SAMPLE", "512K", store<&Config::sample, read_sample>,
           "a size from 1 to 1G such as 64K, all or off",
           "The mean allocation between two call stacks that are sampled for the report. `all` "
           "takes every stack, for tests and short runs."},
    Option{"LIVE", "1", store<&Config::live, parse_switch>, kSwitch,
           "Whether the collector answers `gleaner stats`, `top`, `collect` and `report` on a Unix "
           "socket, for root and the same user."},
    Option{"TRUST_FILTER", "0", store<&Config::trust_filter, parse_switch>, kSwitch,
           "Collects under an inherited seccomp filter even with no sign that it allows children. "
           "If it kills for making one, the process dies."},
    Option{"STRESS", "0", store<&Config::stress, parse_switch>, kSwitch,
           "For tests: runs full cycles back to back from start-up, ignoring every threshold."},
    Option{"VERIFY", "0", store<&Config::verify, parse_switch>, kSwitch,
           "For tests: after each mark, marks again with the world stopped and aborts on a "
           "difference."},
    Option{"POISON", "0", store<&Config::poison, parse_switch>, kSwitch,
           "For tests: overwrites reclaimed blocks."},
};

// In place of substr and starts_with, which refer to libstdc++'s code for throwing.
std::string_view first(std::string_view text, std::size_t count) {
  return {text.data(), std::min(count, text.size())};
}

// Escaped and cut short, so that it stays on one line and leaves room for the advice after it.
void append_excerpt(Text& line, std::string_view text) {
  constexpr std::size_t kLongestExcerpt = 80;
  line << Untrusted{first(text, kLongestExcerpt)} << (text.size() > kLongestExcerpt ? "..." : "");
}

Text bad_value(const Option& option, std::string_view value) {
  Text line;
  append_excerpt(line << kOptionPrefix << option.name << "=\"", value);
  return line << "\" is ignored: it takes " << option.accepted << "; using "
              << option.default_value;
}

Text unknown_name(std::string_view variable, const Option& nearest) {
  Text line;
  append_excerpt(line, variable);
  return line << " is ignored: there is no such option; the nearest is " << kOptionPrefix
              << nearest.name << ", which takes " << nearest.accepted;
}

const Option& nearest_option(std::string_view name) {
  return *std::ranges::max_element(
      kOptions, {}, [name](const Option& option) { return likeness(name, option.name); });
}

}  // namespace

std::span<const Option> options() { return kOptions; }

void load_config(Config& config, const char* const* environment, void (*complain)(const Text&)) {
  for (const Option& option : kOptions) option.store(config, option.default_value);

  std::array<bool, kOptions.size()> seen{};
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    std::string_view value = *environment;
    if (!is_one_of(first(value, kOptionPrefix.size()), {kOptionPrefix})) continue;
    const std::string_view variable = first(value, value.find('='));
    value.remove_prefix(std::min(variable.size() + 1, value.size()));
    value = unwrap(value);

    std::string_view name = variable;
    name.remove_prefix(kOptionPrefix.size());
    const Option& option = nearest_option(name);
    const bool ours = first(variable, kOptionPrefix.size()) == kOptionPrefix;
    if (!ours || name != option.name) {
      // `gleaner_mode` is a slip, but `gleaner_build_dir` is some script's own business.
      if (ours || is_one_of(name, {option.name})) complain(unknown_name(variable, option));
      continue;
    }

    bool& repeated = seen[static_cast<std::size_t>(&option - kOptions.data())];
    if (repeated) continue;  // The first one counts, as for getenv.
    repeated = true;
    if (!value.empty() && !option.store(config, value)) complain(bad_value(option, value));
  }
}

}  // namespace gleaner
