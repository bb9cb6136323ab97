// Reads the fields of a line from /proc, left to right. A missing field reads as empty or zero.
#pragma once

#include <cstdint>
#include <string_view>

namespace gleaner {

class Fields {
 public:
  constexpr explicit Fields(std::string_view line) : rest_(line) {}

  constexpr std::string_view word() {
    const std::string_view from = rest();
    while (!rest_.empty() && !is_blank(rest_.front())) rest_.remove_prefix(1);
    return {from.data(), from.size() - rest_.size()};
  }

  constexpr bool at_number(unsigned base = 10) {
    return !rest().empty() && value_of(rest_.front()) < base;
  }

  // Also steps over the one character that ends the number.
  constexpr std::uint64_t number(unsigned base = 10) {
    std::uint64_t value = 0;
    for (rest(); !rest_.empty();) {
      const unsigned digit = value_of(rest_.front());
      rest_.remove_prefix(1);
      if (digit >= base) break;
      value = value * base + digit;
    }
    return value;
  }

  constexpr Fields& skip(int words) {
    while (words-- > 0) word();
    return *this;
  }

  constexpr std::string_view rest() {
    while (!rest_.empty() && is_blank(rest_.front())) rest_.remove_prefix(1);
    return rest_;
  }

 private:
  static constexpr bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }
  static constexpr unsigned value_of(char letter) {
    if (letter >= '0' && letter <= '9') return letter - '0';
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : ~0U;
  }

  std::string_view rest_;
};

}  // namespace gleaner
