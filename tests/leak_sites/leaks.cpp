// What is lost, what is not, and how much.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/leak_sites/cases.h"

// NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-cplusplus.NewDeleteLeaks): on purpose.

SITE void lose(std::size_t size) { xmalloc(size); }
SITE void lose_elsewhere(std::size_t size) { xmalloc(size); }
SITE void* keep(std::size_t size) { return xmalloc(size); }
SITE void use_and_free(std::size_t size) { free(xmalloc(size)); }

CASE(small_leak) {
  for (int turn = 0; turn < 100; ++turn) {
    lose(40);
    use_and_free(40);
  }
  for (int turn = 0; turn < 10; ++turn) lose_elsewhere(1000);
}

// Each fills its slot, and has no live neighbour to be mistaken for.
CASE(keep_by_the_end) {
  static std::array<char* volatile, 100'000> ends;
  for (char* volatile& end : ends) end = static_cast<char*>(keep(64)) + 64;
  for (std::size_t index = 0; index < ends.size(); index += 2) {
    free(std::exchange(ends[index], nullptr) - 64);
  }
}

SITE void* by_malloc() { return malloc(100); }
SITE void* by_calloc() { return calloc(10, 20); }
SITE void* by_realloc(void* block) { return realloc(block, 300); }
SITE void* by_memalign() { return aligned_alloc(256, 512); }
SITE void* by_new() { return new char[500]; }
SITE void* by_medium() { return malloc(20'000); }
SITE void* by_large() { return malloc(3 * kMiB); }
SITE void* by_resizing(void* block) { return realloc(block, kMiB); }

CASE(every_entry_point) {
  for (int turn = 0; turn < 10; ++turn) {
    by_malloc();
    by_calloc();
    by_realloc(keep(8));
    by_memalign();
    by_new();
    by_medium();
    by_large();
    by_resizing(keep(2 * kMiB));
  }
}

SITE void* make_leaf() { return xmalloc(200); }
SITE void lose_owner() {
  auto** owner = static_cast<void**>(xmalloc(64));
  owner[0] = make_leaf();
  owner[1] = static_cast<char*>(make_leaf()) + 50;
  owner[2] = owner;
}

CASE(direct_and_indirect) {
  for (int turn = 0; turn < 50; ++turn) lose_owner();
}

// The leak always takes the slot that was just freed, and the temporary always a fresh one.
CASE(fast_leak) {
  for (std::size_t lost = 0; lost < 120 * kMiB; lost += 3 * 96 + 1000) {
    for (int turn = 0; turn < 3; ++turn) {
      use_and_free(96);
      lose(96);
    }
    lose_elsewhere(1000);
  }
}

CASE(many_threads) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int turn = 0; turn < 10'000; ++turn) {
        lose(72);
        use_and_free(72);
      }
    });
  }
  for (int turn = 0; turn < 5; ++turn) collect();
}

CASE(no_leak) {
  static std::array<void*, 1000> kept;
  static std::array<char*, 1000> ends;
  for (int round = 0; round < 3; ++round) {
    for (void*& block : kept) {
      free(block);
      block = keep(64);
    }
    collect();
  }
  for (char*& end : ends) end = static_cast<char*>(keep(32)) + 32;
}

CASE(steady_working_set) {
  std::vector<void*> table(100'000);
  for (void*& block : table) block = keep(700);
  std::minstd_rand random;
  for (int round = 0; round < 8; ++round) {
    for (int turn = 0; turn < 200'000; ++turn) {
      void*& block = table[random() % table.size()];
      free(block);
      block = keep(700);
    }
    collect();
  }
  _exit(0);  // With the table still in use.
}

SITE void* hoard(std::size_t size) { return xmalloc(size); }

static void hoard_steadily(std::size_t size, std::chrono::milliseconds per_round) {
  static auto& kept = *new std::deque<void*>;  // It outlasts the destructors.
  for (int turn = 0; turn < 20'000; ++turn) kept.push_back(keep(1000));
  // By the clock, since growth that slows down is taken to be ending.
  const auto start = std::chrono::steady_clock::now();
  for (int round = 1; round <= 8; ++round) {
    for (int turn = 0; turn < 1000; ++turn) kept.push_back(hoard(size));
    std::this_thread::sleep_until(start + round * per_round);
    collect();
  }
}

CASE(reachable_growth) {
  hoard_steadily(4000, std::chrono::milliseconds(250));
  _exit(0);
}

CASE(little_growth_until_exit) { hoard_steadily(1000, std::chrono::milliseconds(50)); }

static std::vector<void*>& build_table() {
  static auto& table = *new std::vector<void*>(15'000);  // It outlasts the destructors.
  for (void*& block : table) block = hoard(4000);
  return table;
}

CASE(grows_until_exit) { build_table(); }

CASE(table_then_idle) {
  const auto start = std::chrono::steady_clock::now();
  build_table();
  std::this_thread::sleep_for(std::chrono::milliseconds(600) +
                              (std::chrono::steady_clock::now() - start));
}

CASE(table_then_busy) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<void*>& table = build_table();
  const auto end = start + 4 * (std::chrono::steady_clock::now() - start);
  std::minstd_rand random;
  for (std::size_t turn = 0; turn < table.size() || std::chrono::steady_clock::now() < end;
       ++turn) {
    void*& block = table[random() % table.size()];
    free(block);
    block = keep(4000);
  }
}

namespace {
std::array<std::uintptr_t, 200> hidden;
}
SITE void hide() {
  for (std::uintptr_t& word : hidden) word = ~reinterpret_cast<std::uintptr_t>(xmalloc(3000));
}
static void free_hidden(std::size_t count) {
  collect();
  REQUIRE(stats().leaked_bytes >= hidden.size() / 2 * 3000);
  for (std::size_t index = 0; index < count; ++index) free(reinterpret_cast<void*>(~hidden[index]));
}

CASE(hidden_then_freed) {
  hide();
  free_hidden(hidden.size());
}

CASE(hidden_then_half_freed) {
  hide();
  lose(100);
  free_hidden(hidden.size() / 2);
}

SITE void link_by_offset(std::intptr_t& offset) {
  offset = reinterpret_cast<std::intptr_t>(xmalloc(500)) - reinterpret_cast<std::intptr_t>(&offset);
}

CASE(linked_by_offsets) {
  static auto* volatile offsets = static_cast<std::intptr_t*>(keep(20 * sizeof(std::intptr_t)));
  for (int index = 0; index < 20; ++index) link_by_offset(offsets[index]);
  lose(100);
}

CASE(unloaded_plugins) {
  for (const char* name : {"libfirst_plugin.so", "libother_plugin.so"}) {
    void* plugin = dlopen(beside_program(name), RTLD_NOW);
    REQUIRE(plugin != nullptr);
    const auto leak = reinterpret_cast<void (*)(std::size_t)>(dlsym(plugin, "leak"));
    for (int turn = 0; turn < 10; ++turn) leak(1000);
    REQUIRE(dlclose(plugin) == 0);
  }
}

CASE(killed) {
  small_leak();
  collect();
  REQUIRE(raise(SIGKILL) == 0);
}

// The leak is too small for a survey to go on by itself.
CASE(small_leak_in_growing_heap) {
  static std::deque<void*> kept;
  for (int turn = 0; turn < 100; ++turn) lose(40);
  while (stats().cycles < 3) {
    kept.push_back(keep(64 << 10));
    usleep(1000);
  }
  _exit(0);
}

// Nobody asks for a report until the leak is over.
CASE(asked_afterwards) {
  for (int round = 0; round < 5; ++round) {
    for (int turn = 0; turn < 8000; ++turn) lose(1000);
    collect();
  }
  const std::string command = std::string(beside_program("../../gleaner")) +
                              " report --format folded " + std::to_string(getpid());
  REQUIRE(unsetenv("LD_PRELOAD") == 0 && system(command.c_str()) == 0);  // NOLINT(cert-env33-c)
}

// NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-cplusplus.NewDeleteLeaks)
