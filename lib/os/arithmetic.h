// A program may have floating point trap, as numerical ones do to catch the first NaN, or round its
// own way. Ours needs the defaults. Each CPU's context.cpp knows the register.
#pragma once

#include <cstdint>

namespace gleaner::cpu {

// The defaults hold on this thread for a scope, and on threads that it starts meanwhile.
class [[nodiscard]] DefaultArithmetic {
 public:
  DefaultArithmetic();
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic();

 private:
  std::uint64_t before_ = 0;
};

}  // namespace gleaner::cpu
