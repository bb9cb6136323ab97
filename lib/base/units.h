// Sizes and durations, as plain numbers of bytes and nanoseconds.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gleaner {

inline constexpr std::size_t kKiB = std::size_t{1} << 10;
inline constexpr std::size_t kMiB = std::size_t{1} << 20;
inline constexpr std::size_t kGiB = std::size_t{1} << 30;

constexpr std::size_t minus_or_zero(std::size_t size, std::size_t part) {
  return size > part ? size - part : 0;
}

using Nanos = std::int64_t;
inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;
inline constexpr Nanos kForever = INT64_MAX;

}  // namespace gleaner
