// UTF-8 as the standard has it: no surrogate, and no form longer than need be.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace gleaner {

struct Character {
  char32_t code;
  std::size_t length;  // In bytes.
};

// The character that starts `text`, which is not empty.
constexpr std::optional<Character> first_character(std::string_view text) {
  const auto byte = [&](std::size_t index) { return static_cast<unsigned char>(text[index]); };
  if (byte(0) < 0x80) return Character{byte(0), 1};
  const std::size_t length = byte(0) >= 0xf0 ? 4 : byte(0) >= 0xe0 ? 3 : 2;
  if (byte(0) < 0xc0 || byte(0) > 0xf4 || length > text.size()) return std::nullopt;
  char32_t code = byte(0) & 0x7f >> length;
  for (std::size_t index = 1; index < length; ++index) {
    if ((byte(index) & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte(index) & 0x3f);
  }
  constexpr std::array<char32_t, 5> kLeastOfLength{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kLeastOfLength[length] || code > 0x10ffff || surrogate) return std::nullopt;
  return Character{code, length};
}

}  // namespace gleaner
