// Several threads or processes: blocks that change hands, and the cost of coming and going.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <deque>
#include <string>
#include <thread>
#include <vector>

#include "bench/micro/live_set.h"

namespace bench {
namespace {

template <typename Work>
void in_threads(std::size_t count, Work work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t index = 0; index < count; ++index) threads.emplace_back(work, index);
}

// Each generation of threads inherits the blocks of the one before, as in Larson's server test.
template <std::size_t Threads, std::size_t Generations>
void inherit_and_replace(State& state) {
  std::deque<LiveSet<16, 1000>> sets;
  for (std::size_t index = 0; index < Threads; ++index) sets.emplace_back(scaled(2000), index);
  all_at_once(state, [&](std::size_t operations) {
    for (std::size_t generation = 0; generation < Generations; ++generation) {
      in_threads(Threads, [&](std::size_t index) {
        sets[index].replace(operations / Threads / Generations);
      });
    }
  });
}

// An operation hands over a batch, so that the queue costs little beside the allocator.
void producer_consumer(State& state) {
  struct alignas(128) Batch {
    std::atomic<bool> full;
    std::array<void*, 256> blocks;
  };
  std::vector<Batch> ring(32);
  all_at_once(state, [&](std::size_t operations) {
    in_threads(2, [&](std::size_t index) {
      const bool consumer = index == 1;
      Random random = seeded();
      for (std::size_t turn = 0; turn < operations; ++turn) {
        Batch& batch = ring[turn % ring.size()];
        while (batch.full.load(std::memory_order_acquire) != consumer) std::this_thread::yield();
        for (void*& block : batch.blocks) {
          if (consumer) {
            std::free(block);
          } else {
            block = touch(std::malloc(random.between(16, 256)));
          }
        }
        batch.full.store(!consumer, std::memory_order_release);
      }
    });
  });
}

// Each thread frees one of two neighbours. An allocator that hands it back shares a cache line.
void false_sharing(State& state) {
  const std::array neighbours{std::malloc(8), std::malloc(8)};
  all_at_once(state, [&](std::size_t operations) {
    in_threads(neighbours.size(), [&](std::size_t index) {
      std::free(neighbours[index]);
      for (std::size_t turn = 0; turn < operations / neighbours.size(); ++turn) {
        void* block = std::malloc(8);
        for (std::size_t write = 0; write < 100; ++write) touch(block, write % 8);
        std::free(block);
      }
    });
  });
}

void thread_creation(State& state) {
  repeat(state, [] { in_threads(1, [](std::size_t) { const LiveSet<16, 1000> live(32); }); });
}

void expect_success(pid_t child) {
  int status = 0;
  if (child <= 0 || waitpid(child, &status, 0) != child || status != 0) std::abort();
}

void fork_and_allocate(State& state) {
  LiveSet<16, 512> live(scaled(100'000));
  repeat(state, [&] {
    const pid_t child = fork();
    if (child == 0) {
      live.replace(100);
      _exit(0);
    }
    expect_success(child);
  });
}

void start_up(State& state) {
  // The allocator is the last preload. The witness before it would add to the time.
  if (const char* preloads = std::getenv("LD_PRELOAD")) {
    const std::string all = preloads;
    setenv("LD_PRELOAD", all.substr(all.rfind(':') + 1).c_str(), 1);
  }
  std::string program = "/bin/true";
  const std::array<char*, 2> arguments{program.data(), nullptr};
  repeat(state, [&] {
    pid_t child = 0;
    posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ);
    expect_success(child);
  });
}

[[maybe_unused]] const bool kAdded = add_workloads({
    {"larson", inherit_and_replace<4, 100>, 20'000'000},
    {"threads-64", inherit_and_replace<64, 1>, 20'000'000},
    {"producer-consumer", producer_consumer, 30'000},
    {"false-sharing", false_sharing, 5'000'000},
    {"thread-creation", thread_creation, 5000},
    {"fork", fork_and_allocate, 200},
    {"start-up", start_up, 200},
});

}  // namespace
}  // namespace bench
