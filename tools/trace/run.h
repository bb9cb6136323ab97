// What a trace tells of one process, from its start or from where the trace picks it up.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "tools/trace/event.h"

namespace gleaner::tools::trace {

class Tally {
 public:
  void add(std::string_view name, std::uint64_t count = 1);
  void add(const Tally& other);
  [[nodiscard]] std::uint64_t operator[](std::string_view name) const;
  // The commonest first.
  [[nodiscard]] std::vector<std::pair<std::string, std::uint64_t>> ranked() const;

 private:
  std::map<std::string, std::uint64_t, std::less<>> counts_;
};

// Sums are doubles, which no input can overflow.
struct Totals {
  void add(const Totals& other);

  double cycles = 0;  // Not the cancelled ones.
  double cancelled = 0;
  double surveys = 0;
  double over_pause_target = 0;
  double leaked = 0;
  double parked = 0;
  double reclaimed = 0;
  double released = 0;
  double stopped = 0;
  double held_back = 0;
  double cpu = 0;
};

// The little that is kept of each cycle that ran to its end.
struct Point {
  Nanos time;
  Nanos longest_stop;  // Negative if it stopped nothing.
  float leaked;
  float live;
  float disk;
};

// A cycle whose texts are its own.
struct KeptCycle {
  CycleRecord figures;
  std::string trigger, barrier, cancelled;
};

struct Run {
  void add(const Event& event, bool keeps_cycles);
  // `later` goes on where this one ends.
  void append(Run&& later);

  [[nodiscard]] bool has_cycles() const { return last_number != 0; }
  [[nodiscard]] std::string title() const;

  std::string source;  // As the log names it.
  std::uint64_t process = 0;
  std::string program;
  std::string mode;
  bool is_json = false;
  Nanos epoch = 0;  // The Unix time from which its cycles are timed, if known.

  std::uint64_t first_number = 0;
  std::uint64_t last_number = 0;
  Nanos first_start = 0;
  Nanos last_start = 0;
  CycleRecord last;  // The last that ran to its end, without its texts.
  std::uint64_t peak_resident = 0;

  Totals totals;
  Tally triggers, barriers, cancellations;
  std::deque<Point> points;
  std::deque<KeptCycle> cycles;  // Only if asked for.
};

}  // namespace gleaner::tools::trace
