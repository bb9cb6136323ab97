// Reads values as people type them. Pure functions, safe to call before libc is initialised.
// Letter case never matters, and an empty result means that the text is not such a value.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "lib/base/units.h"

namespace gleaner {

// Results stay far enough below 2^63 that callers can add them to heap sizes and clock readings.
inline constexpr std::uint64_t kLargestSize = std::uint64_t{1} << 60;
inline constexpr Nanos kLongestDuration = kSecond * 3600 * 24 * 365;
inline constexpr std::uint64_t kLargestPercent = 100'000;

// Removes the white space and paired quotes that env files and unit files leave around a value.
// The parsers below expect text that has been through this.
std::string_view unwrap(std::string_view text);

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words);

// `1`, `On`, `yes`, `false`.
std::optional<bool> parse_switch(std::string_view text);

// `4096`, `512M`, `512 mb`, `1.5GiB`. Units are powers of 1024. A size above kLargestSize that
// still fits 64 bits, such as a cgroup's way of saying "no limit", gives kLargestSize.
std::optional<std::uint64_t> parse_size(std::string_view text);

// `500us`, `1.5 s`, `1m30s`, above zero. A bare number is refused: its unit would be a guess.
std::optional<Nanos> parse_duration(std::string_view text);

// `100`, `100%`.
std::optional<std::uint64_t> parse_percent(std::string_view text);

// From 0 for names with no letter in common to 1000 for the same name.
std::size_t likeness(std::string_view typed, std::string_view known);

}  // namespace gleaner
