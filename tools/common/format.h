// Figures and outside text, as they are shown to a person.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gleaner::tools {

// Control characters, bidirectional overrides and bytes that are not UTF-8 become `\x1b` and the
// like. Newlines are control characters too.
std::string terminal_safe(std::string_view text);

// terminal_safe(text) as a string of JSON, or a label of Prometheus, with its quotes.
std::string quoted_safe(std::string_view text);

// `512 B`, `1.50 KiB`, `64.0 MiB`, `-120 GiB`.
std::string format_size(double bytes);

// `850 ns`, `1.20 ms`, `42.0 s`, `5m 3s`, `2h 10m`, `3d 4h`.
std::string format_duration(double nanoseconds);

// `1,234,567`.
std::string format_count(std::uint64_t count);

// `1 cycle`, `1,200 cycles`.
std::string format_count(std::uint64_t count, std::string_view noun);

// Prints "gleaner: " and the text, made safe, on standard error.
void print_note(std::string_view text);

}  // namespace gleaner::tools
