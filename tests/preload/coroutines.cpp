// Coroutines on stacks from malloc, entered as most libraries do it: with no system call.
#include "tests/preload/cpu.h"
#include "tests/preload/scenario.h"

namespace {

class Stacks {
 public:
  Stacks() {
    for (char*& stack : stacks_) stack = filled_block(kSize, 0);
  }
  void run(std::size_t turn, void (*body)()) const {
    call_on_stack(stacks_[turn * 37 % kCount] + kSize - 64, body);
  }

 private:
  static constexpr std::size_t kCount = 32;
  static constexpr std::size_t kSize = 64 * kKiB;
  char* stacks_[kCount];
};

// Large blocks take the allocator's locks, and each depth meets a page's edge at another point.
void replace_a_large_block() {
  static void* blocks[32];
  static std::size_t turn = 0;
  ++turn;
  static_cast<char*>(alloca(2 * kPage + turn * 208 % kPage))[0] = 0;
  void*& block = blocks[turn % 32];
  free(block);
  block = malloc(300'000);
  CHECK(block != nullptr);
}

}  // namespace

SCENARIO(malloc_on_coroutine_stacks_from_malloc) {
  const Stacks stacks;
  // A second thread's system calls would keep lifting the protection.
  const std::int64_t end = now() + 200 * kMillisecond;
  for (std::size_t turn = 0; now() < end; ++turn) stacks.run(turn, replace_a_large_block);
  leak_and_collect();
}

SCENARIO(no_signal_to_a_coroutine_is_lost) {
  static std::atomic<std::size_t> handled = 0;
  handle(
      SIGUSR1, [](int, siginfo_t*, void*) { ++handled; }, SA_RESTART);
  const Stacks stacks;
  std::atomic<bool> done = false;
  const Thread runner([&] {
    for (std::size_t turn = 0; !done; ++turn) {
      stacks.run(turn, [] {
        for (int i = 0; i < 30'000; ++i) continue;
      });
    }
  });
  repeat_while_collecting([&](std::size_t turn) {
    CHECK(pthread_kill(runner.handle(), SIGUSR1) == 0);
    AWAIT(handled == turn + 1);
  });
  done = true;
}
