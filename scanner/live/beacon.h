// What a process that has no collector, and so nobody to answer, leaves for the `gleaner` command
// to read through /proc/PID/mem. The command finds it in the library's data by its mark.
#pragma once

#include "scanner/live/protocol.h"

namespace gleaner::live {

inline constexpr std::uint64_t kBeaconMark = 0x9c1e'a4e2'beac'0000 + kProtocolVersion;

struct Beacon {
  std::uint64_t mark = kBeaconMark;
  Mode mode{};
  std::uint8_t serves_malloc = 0;
  Sentence obstacle{};  // Why there will never be a collector.
  // Each is the address of a 64-bit figure.
  const void* heap_bytes = nullptr;
  const void* collector_level = nullptr;  // The heap_bytes at which the collector starts.
  const void* invalid_frees = nullptr;
};

extern constinit Beacon beacon;

}  // namespace gleaner::live
