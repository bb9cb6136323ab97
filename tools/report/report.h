// What `gleaner report` works on: the reports of one or more processes, and their symbols.
// run.cpp tells the steps. All text here is safe to print, but for Module::file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gleaner::tools::report {

struct Totals {
  std::uint64_t cycles = 0;
  std::uint64_t heap_bytes = 0;
  std::uint64_t live_bytes = 0;
  std::uint64_t lost_bytes = 0;
  std::uint64_t parked_bytes = 0;
  std::uint64_t reclaimed_bytes = 0;
  std::uint64_t resident_bytes = 0;
};

struct HistoryPoint {
  std::uint64_t uptime_ns = 0;
  std::uint64_t live_bytes = 0;
  std::uint64_t lost_bytes = 0;
  std::uint64_t parked_bytes = 0;
  std::uint64_t resident_bytes = 0;
  std::uint64_t longest_stop_ns = 0;
};

struct Process {
  std::uint64_t pid = 0;
  std::string executable;
  std::uint64_t started_unix_ms = 0;
  std::uint64_t uptime_ns = 0;
  bool exited = false;
  std::string mode;
  std::uint64_t sample_interval = 0;  // 1 if every block was recorded, 0 if none.
  std::uint64_t sampling_since_ns = 0;
  std::string stack_problem;  // Why its stacks are missing or short, if they are.
  Totals totals;
  std::vector<HistoryPoint> history;
};

struct Module {
  std::string file;  // The path, byte for byte.
  std::string path;
  std::string build_id;               // In lower-case hex, or empty.
  std::uint64_t started_unix_ms = 0;  // Of the process that loaded it.
  std::optional<int> running_in;      // That process, if it was asked directly.
  std::string problem;                // Why its frames lack names or lines. Reads on from the path.
};

inline constexpr std::int32_t kNoModule = -1;

// A return address, as an address in the module's ELF file. With kNoModule it is absolute.
struct Address {
  std::int32_t module = kNoModule;
  std::uint64_t offset = 0;

  bool operator==(const Address&) const = default;
};

// What is not known is empty or 0.
struct SourcePlace {
  std::string function;
  std::string file;
  std::uint32_t line = 0;
};

struct Frame : SourcePlace {
  Address address;
  bool inlined = false;  // Into the next frame, which has the same address.
};

using FrameId = std::uint32_t;

// Innermost first. Symbolising turns the addresses into frames.
struct Stack {
  std::vector<Address> addresses;
  std::vector<FrameId> frames;
};

struct Lost {
  std::uint64_t bytes = 0;
  std::uint64_t blocks = 0;
  std::uint64_t direct_bytes = 0;
  std::uint64_t direct_blocks = 0;
  std::uint64_t indirect_bytes = 0;
  std::uint64_t indirect_blocks = 0;
  std::uint64_t doubtful_bytes = 0;
  double bytes_per_hour = 0;
};

struct Reachable {
  std::uint64_t bytes = 0;
  std::uint64_t blocks = 0;
  std::uint64_t grown_bytes = 0;  // 0 unless the site is growing.
  double bytes_per_hour = 0;
};

struct Site {
  Stack stack;
  std::uint64_t samples = 0;
  Lost lost;
  Reachable reachable;
};

struct Misuse {
  Stack stack;
  std::string kind;
  std::uint64_t count = 0;
  std::uint64_t size = 0;
};

struct Suppression {
  std::string pattern;
  std::uint64_t lost_bytes = 0;
  std::uint64_t grown_bytes = 0;
};

struct Report {
  std::vector<Process> processes;
  std::vector<Module> modules;
  std::vector<Frame> frames;
  std::vector<Site> sites;
  std::vector<Misuse> misuse;
  std::vector<Suppression> suppressions;

  // Calls `visit` with the stack of each site and each misuse.
  void for_each_stack(auto&& visit) {
    for (Site& site : sites) visit(site.stack);
    for (Misuse& entry : misuse) visit(entry.stack);
  }
};

enum class Measure { kLost, kGrowing };

std::uint64_t bytes_of(const Site& site, Measure measure);
std::uint64_t bytes_of(const Report& report, Measure measure);

// The sum of one of the totals over all processes.
std::uint64_t total(const Report& report, std::uint64_t Totals::*field);

// The bytes that cycles found lost, if sampling missed them all; otherwise 0.
std::uint64_t lost_without_site(const Report& report);

// `libc.so.6+0x271ca`.
std::string describe(const Report& report, Address address);

// The function's name, or else the address.
std::string label(const Report& report, const Frame& frame);

// What a reader must know before trusting the report, a sentence or two each.
std::vector<std::string> caveats(const Report& report);

}  // namespace gleaner::tools::report
