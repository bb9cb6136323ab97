// System calls made without libc: they leave errno alone, are no cancellation points, reach no
// wrapper, and are not trapped by the barrier. A failure is the negated error number.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <type_traits>

#include "lib/base/bits.h"
#include "lib/os/cpu.h"

namespace gleaner::os {

class CallSet {
 public:
  [[nodiscard]] constexpr bool has(long number) const {
    return (words_[number / kWordBits % words_.size()] & bit(number)) != 0;
  }
  constexpr void add(long number) { words_[number / kWordBits] |= bit(number); }
  constexpr void remove(long number) { words_[number / kWordBits] &= ~bit(number); }
  constexpr void operator|=(const CallSet& other) {
    for (std::size_t index = 0; index < words_.size(); ++index)
      words_[index] |= other.words_[index];
  }

 private:
  std::array<std::uint64_t, 8> words_{};
};

// Calls that a seccomp filter would punish. Changed only while our threads are gone.
inline constinit CallSet forbidden_calls;

template <typename T>
long as_argument(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

template <typename... Arguments>
long call(long number, Arguments... arguments) {
  if (forbidden_calls.has(number)) [[unlikely]]
    return -EPERM;
  return cpu::system_call(number, as_argument(arguments)...);
}

inline bool failed(long result) { return static_cast<unsigned long>(result) > -4096UL; }

inline int process_id() { return static_cast<int>(call(SYS_getpid)); }
inline int thread_id() { return static_cast<int>(call(SYS_gettid)); }

}  // namespace gleaner::os
