// Small programs that leak in known places. tests/test_leak_sites.py runs them and reads the
// report.
#pragma once

#include <cstddef>

#include "include/gleaner.h"

// A function that is looked for in the report by name, so it must not be merged with its like.
#if defined(__clang__)
#define SITE extern "C" [[gnu::noinline]]
#else
#define SITE extern "C" [[gnu::noipa]]
#endif

#define CASE(name)                            \
  static void name();                         \
  static const Case name##_case{#name, name}; \
  static void name()

#define REQUIRE(condition) ((condition) ? void() : fail(#condition, __FILE__, __LINE__))

struct Case {
  Case(const char* name, void (*run)()) noexcept;
};

[[noreturn]] void fail(const char* condition, const char* file, int line);

inline constexpr std::size_t kMiB = std::size_t{1} << 20;

// The wrapper that every site allocates through. The block is zeroed.
SITE void* xmalloc(std::size_t size);

SITE void lose(std::size_t size);
SITE void lose_elsewhere(std::size_t size);
SITE void use_and_free(std::size_t size);

// Runs a whole cycle, with no old pointer left on this thread's stack.
void collect();
gleaner_stats stats();

// A path beside the program.
const char* beside_program(const char* name);
