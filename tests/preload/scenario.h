// What the black-box programs share. They know gleaner only through its public API and the kernel.
//
//     LD_PRELOAD=$PWD/build/libgleaner.so GLEANER_STRESS=1 build/tests/preload/scenarios NAME
//     build/tests/preload/scenarios --plain NAME     # On glibc, without the checks of gleaner.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "include/gleaner.h"

// Defines a program that the runner can name. It fails unless it has seen a leak leave memory.
#define SCENARIO(name) REGISTER(name, true)
// The same without that demand: the runner judges the outcome, or nothing can be collected.
#define WORKLOAD(name) REGISTER(name, false)
#define REGISTER(name, must_collect)                                                   \
  static void scenario_##name();                                                       \
  static const Registration registration_##name(#name, scenario_##name, must_collect); \
  static void scenario_##name()

#define CHECK(...) ((__VA_ARGS__) ? void() : fail(__FILE__, __LINE__, #__VA_ARGS__))
[[noreturn]] void fail(const char* file, int line, const char* what);

struct Registration {
  Registration(const char* name, void (*run)(), bool must_collect);
  const char* name;
  void (*run)();
  bool must_collect;
  const Registration* next;
};

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kPage = 4 * kKiB;
inline constexpr std::int64_t kMillisecond = 1'000'000;

// The process and its surroundings.

bool on_gleaner();  // False only with --plain.
bool reclaiming();
gleaner_stats stats();  // Zeros with --plain.
void collect();
long argument(int index);             // The numbers that follow the name, from 0.
long status_field(const char* name);  // From /proc/self/status.
std::size_t resident_bytes();
const char* beside_program(const char* file);  // Valid until the next call.
[[noreturn]] void exec_scenario(const char* name);
[[noreturn]] void pass();  // Ends the process, for a scenario that cannot return to main.

inline long libc_call(long number, std::array<long, 6> with) {
  return syscall(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}

// As current liburing makes them, where no preloaded library can see it.
long inline_call(long number, std::array<long, 6> with);

// Time. No wait is for a fixed time unless the time is what is being tested.

std::int64_t now();
void nap(std::int64_t nanoseconds);
inline constexpr std::int64_t kPatience = 15'000 * kMillisecond;
#define AWAIT(...)                                                                   \
  for (const std::int64_t give_up = now() + kPatience; !(__VA_ARGS__); nap(200'000)) \
    if (now() > give_up) fail(__FILE__, __LINE__, "gave up waiting for " #__VA_ARGS__)

// Blocks.

char* filled_block(std::size_t size, std::size_t seed);
void fill(void* block, std::size_t size, std::size_t seed);
bool intact(const void* block, std::size_t size, std::size_t seed);
void* map_pages(std::size_t size, int flags = MAP_PRIVATE);
bool resident(const void* address);
int temporary_file(int flags = 0);

// An address in a form that no scan can recognise.
class Hidden {
 public:
  Hidden() = default;
  explicit Hidden(const void* address) : bits_(reinterpret_cast<std::uintptr_t>(address) ^ kKey) {}
  char* get() const { return reinterpret_cast<char*>(bits_ ^ kKey); }

 private:
  static constexpr std::uintptr_t kKey = 0xa5c3'96e1'5a3c'691e;
  volatile std::uintptr_t bits_ = kKey;
};

// Blocks to which no pointer is left.
class Leak {
 public:
  explicit Leak(std::size_t count = 1024, std::size_t size = 2000);
  Leak(char* const* blocks, std::size_t count);  // Blocks that the caller is about to lose.
  // Three quarters have been parked or overwritten. A stray word may hold on to the others.
  bool gone() const;
  bool untouched() const;
  void expect_gone() const;

 private:
  static constexpr std::size_t kSamples = 32;
  void watch(char* block, std::size_t index, std::size_t count);
  bool left_memory(std::size_t sample) const;
  std::uint64_t stamp_;
  Hidden samples_[kSamples];
};

// Returns once a whole confirmed cycle has run since the call.
void await_cycle();
// Leaks 2 MiB, and returns once a cycle has taken that out of memory.
void leak_and_collect();
// The same, for a process that may not ask mincore, or not about a file that it does not own.
void expect_resident_memory_to_level_off();
// Wipes the dead frames below the caller, where old pointers linger.
void scrub_stack();

// Blocks whose only pointers a scenario puts in some odd place. There are several, so that a
// forgotten copy of one pointer cannot make the scenario pass.
class Kept {
 public:
  static constexpr std::size_t kMost = 32;
  explicit Kept(std::size_t count = 16, std::size_t size = 200);
  std::size_t count() const { return count_; }
  char* operator[](std::size_t index) const { return pointers_[index]; }
  char* const* pointers() const { return pointers_; }
  // Forgets the pointers for the length of two collections, and counts the blocks still intact.
  std::size_t survivors();
  bool survives() { return survivors() == count_; }

 private:
  void hide();
  std::size_t count_;
  std::size_t size_;
  char* pointers_[kMost] = {};
  Hidden hidden_[kMost];
};

// Threads, processes and signals.

// Joins when it goes out of scope. Unlike std::jthread it takes attributes.
class Thread {
 public:
  template <class Body>
  explicit Thread(Body body, const pthread_attr_t* attributes = nullptr) {
    const auto run = [](void* copy) -> void* {
      (*static_cast<Body*>(copy))();
      delete static_cast<Body*>(copy);
      return nullptr;
    };
    CHECK(pthread_create(&handle_, attributes, run, new Body(body)) == 0);
  }
  Thread(const Thread&) = delete;
  ~Thread() { CHECK(pthread_join(handle_, nullptr) == 0); }
  pthread_t handle() const { return handle_; }

 private:
  pthread_t handle_{};
};

template <class Body>
void on_another_thread(Body body, const pthread_attr_t* attributes = nullptr) {
  const Thread thread(body, attributes);
}

// Leaks and collects on another thread for as long as it is in scope.
class Leaker {
 public:
  Leaker();
  ~Leaker() { stop_ = true; }
  // Enough cycles and time have passed for the scenario to have met every phase.
  bool has_run() const { return rounds_ >= 3 && now() - started_ > 100 * kMillisecond; }

 private:
  std::int64_t started_ = now();
  std::atomic<int> rounds_ = 0;
  std::atomic<bool> stop_ = false;
  Thread thread_;
};

template <class Step>
void repeat_while_collecting(Step step) {
  const Leaker leaker;
  for (std::size_t turn = 0; !leaker.has_run(); ++turn) step(turn);
}

template <class Body>
pid_t spawn(Body body) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child > 0) return child;
  body();
  _exit(0);
}
int status_of(pid_t child);

struct Pipe {
  Pipe();
  explicit Pipe(int socket_type);  // A socket pair.
  Pipe(const Pipe&) = delete;
  ~Pipe() { close(reader), close(writer); }
  void close_writer() { close(writer), writer = -1; }
  int reader = -1;
  int writer = -1;
};

void handle(int signal, void (*handler)(int, siginfo_t*, void*), int flags = 0);
sigset_t signal_set(int signal);
void block_signal(int signal);
// Returns once the thread, named by its kernel id, is asleep.
void await_asleep(const std::atomic<pid_t>& thread);
