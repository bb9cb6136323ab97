// An open file that closes itself.
#pragma once

#include <unistd.h>

#include <array>
#include <optional>
#include <string>
#include <utility>

namespace gleaner::tools {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  // From the present position. On failure errno says why.
  [[nodiscard]] std::optional<std::string> read_to_end() const {
    if (number_ < 0) return std::nullopt;
    std::string text;
    for (std::array<char, 65536> block;;) {
      const ssize_t count = read(number_, block.data(), block.size());
      if (count < 0) return std::nullopt;
      if (count == 0) return text;
      text.append(block.data(), count);
    }
  }

 private:
  int number_;
};

}  // namespace gleaner::tools
