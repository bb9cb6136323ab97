// System calls made without libc: they leave errno alone, are no cancellation points, reach no
// wrapper, and are not trapped by the barrier. A failure is the negated error number.
#pragma once

#include <sys/syscall.h>

#include <cerrno>
#include <type_traits>

#include "lib/os/cpu.h"

namespace gleaner::os {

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
  return cpu::system_call(number, as_argument(arguments)...);
}

inline bool failed(long result) { return static_cast<unsigned long>(result) > -4096UL; }

inline int process_id() { return static_cast<int>(call(SYS_getpid)); }
inline int thread_id() { return static_cast<int>(call(SYS_gettid)); }

}  // namespace gleaner::os
