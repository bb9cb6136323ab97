// A line of text built in place, for code that may not allocate or call stdio.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gleaner {

struct Hex {
  std::uintptr_t value;
};

// Text from outside gleaner. Its control characters are written as escapes.
struct Untrusted {
  std::string_view text;
};

// What does not fit is dropped. The text is always followed by a NUL.
class Text {
 public:
  static constexpr std::size_t kCapacity = 1023;

  constexpr Text& operator<<(char letter) {
    if (size_ < kCapacity) letters_[size_++] = letter;
    return *this;
  }
  constexpr Text& operator<<(std::string_view text) {
    for (const char letter : text) *this << letter;
    return *this;
  }
  constexpr Text& operator<<(std::uint64_t number) { return digits(number, 10); }
  constexpr Text& operator<<(Hex number) { return (*this << "0x").digits(number.value, 16); }
  constexpr Text& operator<<(Untrusted outside) {
    for (const char letter : outside.text) {
      const auto code = static_cast<unsigned char>(letter);
      if (code >= ' ' && code < 0x7f) {
        *this << letter;
      } else {
        (*this << "\\x").digits(code, 16, 2);
      }
    }
    return *this;
  }

  constexpr Text& digits(std::uint64_t number, unsigned base, std::size_t least_width = 1) {
    std::array<char, 64> reversed{};
    std::size_t count = 0;
    for (; number != 0 || count < least_width; number /= base) {
      reversed[count++] = "0123456789abcdef"[number % base];
    }
    while (count > 0) *this << reversed[--count];
    return *this;
  }

  [[nodiscard]] constexpr std::string_view view() const { return {letters_.data(), size_}; }
  [[nodiscard]] constexpr const char* c_str() const { return letters_.data(); }
  [[nodiscard]] constexpr bool empty() const { return size_ == 0; }

 private:
  std::array<char, kCapacity + 1> letters_{};
  std::size_t size_ = 0;
};

}  // namespace gleaner
