#include "tools/common/format.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <iomanip>
#include <sstream>

#include "lib/report/utf8.h"

namespace gleaner::tools {
namespace {

bool is_printable(char32_t code) {
  const auto within = [code](char32_t low, char32_t high) { return code >= low && code <= high; };
  const bool control = code < ' ' || within(0x7f, 0x9f);
  const bool reorders = within(0x2028, 0x202e) || within(0x2066, 0x2069);
  return !control && !reorders;
}

std::string three_digits(double value, std::string_view unit) {
  const double size = std::abs(value);
  return fmt::format("{:.{}f} {}", value, size < 9.995 ? 2 : size < 99.95 ? 1 : 0, unit);
}

}  // namespace

std::string terminal_safe(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::optional<Character> first = first_character(text);
    const std::size_t length = first && is_printable(first->code) ? first->length : 0;
    if (length == 0) safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    safe += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return safe;
}

std::string quoted_safe(std::string_view text) {
  std::ostringstream quoted;
  quoted << std::quoted(terminal_safe(text));
  return std::move(quoted).str();
}

std::string format_size(double bytes) {
  if (std::abs(bytes) < 1023.5) return fmt::format("{} B", std::lround(bytes));
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    bytes /= 1024;
    if (std::abs(bytes) < 1023.5) return three_digits(bytes, unit);
  }
  return three_digits(bytes / 1024, "PiB");
}

std::string format_duration(double nanoseconds) {
  if (nanoseconds < 0) return "-" + format_duration(-nanoseconds);
  if (nanoseconds == 0) return "0 s";
  if (nanoseconds < 999.5) return fmt::format("{:.0f} ns", nanoseconds);
  if (nanoseconds < 999.5e3) return three_digits(nanoseconds / 1e3, "us");
  if (nanoseconds < 999.5e6) return three_digits(nanoseconds / 1e6, "ms");
  if (nanoseconds < 59.95e9) return three_digits(nanoseconds / 1e9, "s");
  const double seconds = std::round(nanoseconds / 1e9);
  const auto two_units = [seconds](double large, char large_name, double small, char small_name) {
    return fmt::format("{:.0f}{} {:.0f}{}", std::floor(seconds / large), large_name,
                       std::floor(std::fmod(seconds, large) / small), small_name);
  };
  if (seconds < 3600) return two_units(60, 'm', 1, 's');
  if (seconds < 86400) return two_units(3600, 'h', 60, 'm');
  return two_units(86400, 'd', 3600, 'h');
}

std::string format_count(std::uint64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", format_count(count / 1000), count % 1000);
}

std::string format_count(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

void print_note(std::string_view text) {
  std::fflush(stdout);
  std::fputs(("gleaner: " + terminal_safe(text) + "\n").c_str(), stderr);
}

}  // namespace gleaner::tools
