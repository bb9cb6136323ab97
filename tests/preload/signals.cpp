// Signals and fault handlers stay the program's own.
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <ucontext.h>
#include <utmp.h>

#include <csetjmp>

#include "tests/preload/cpu.h"
#include "tests/preload/scenario.h"
#include "tests/preload/seccomp.h"

namespace {

sigset_t block_everything() {
  sigset_t all;
  sigfillset(&all);
  CHECK(pthread_sigmask(SIG_SETMASK, &all, nullptr) == 0);
  return all;
}

// glibc keeps the two numbers below SIGRTMIN for itself.
bool catchable(int signal) {
  return signal != SIGKILL && signal != SIGSTOP && (signal < 32 || signal >= SIGRTMIN);
}

// Dirties pages and makes system calls, both of which the mprotect barrier answers with a signal.
void work_until(const std::atomic<bool>& done) {
  char* block = filled_block(16 * kPage, 0);
  for (std::size_t turn = 0; !done; ++turn) {
    fill(block, 16 * kPage, turn);
    nap(100'000);
  }
}

thread_local sigjmp_buf recovery;
thread_local void* volatile fault_address = nullptr;
thread_local volatile int faults = 0;

void recover(int /*signal*/, siginfo_t* info, void* /*context*/) {
  fault_address = info->si_addr;
  faults = faults + 1;
  siglongjmp(recovery, 1);
}

void expect_one_fault(volatile char* address) {
  const int before = faults;
  if (sigsetjmp(recovery, 1) == 0) *address = 1;
  CHECK(faults == before + 1 && fault_address == address);
}

// The handler is installed anew at every phase, and the heap is written between its faults.
void expect_own_faults(int signal, char* bad_address) {
  char* block = filled_block(16 * kPage, 0);
  repeat_while_collecting([&](std::size_t turn) {
    const int flags = turn % 2 == 0 ? SA_NODEFER : SA_RESTART;
    handle(signal, recover, flags);
    struct sigaction installed {};
    CHECK(sigaction(signal, nullptr, &installed) == 0 && installed.sa_sigaction == recover);
    CHECK((installed.sa_flags & (SA_NODEFER | SA_RESTART | SA_ONSTACK)) == flags);
    fill(block, 16 * kPage, turn);
    CHECK(static_cast<std::size_t>(faults) == turn);
    expect_one_fault(bad_address);
  });
}

char* inaccessible_page() {
  void* page = map_pages(kPage);
  CHECK(mprotect(page, kPage, PROT_NONE) == 0);
  return static_cast<char*>(page);
}

// glibc has a handler of its own for SIGALRM while it waits for the file's lock.
void collect_while_reading_logins() {
  const int file = temporary_file();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  flock whole{};
  whole.l_type = F_WRLCK;
  CHECK(utmpname(path) == 0 && fcntl(file, F_OFD_SETLK, &whole) == 0);
  std::atomic<pid_t> sleeper = 0;
  const Thread reader([&] { sleeper = gettid(), getutent(); });
  await_asleep(sleeper);
  leak_and_collect();
  close(file);
}

}  // namespace

extern "C" [[gnu::noinline]] void crash_here(volatile char* address) { *address = 1; }

SCENARIO(threads_that_block_every_signal) {
  std::atomic<bool> done = false;
  const Thread worker([&] {
    block_everything();
    work_until(done);
    sigset_t set;
    CHECK(sigpending(&set) == 0 && sigisemptyset(&set));
    CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &set) == 0);
    for (int signal = 1; signal < NSIG; ++signal) {
      CHECK(!catchable(signal) || sigismember(&set, signal) == 1);
    }
  });
  block_everything();
  const Thread born_with_the_mask([&] { work_until(done); });
  for (int i = 0; i < 3; ++i) leak_and_collect();
  done = true;
}

SCENARIO(thread_that_blocks_signals_through_syscall) {
  std::atomic<bool> done = false;
  const Thread worker([&] {
    const std::uint64_t all = -1;
    CHECK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, nullptr, sizeof all) == 0);
    work_until(done);
  });
  for (int i = 0; i < 3; ++i) leak_and_collect();
  done = true;
}

SCENARIO(sigwait_and_signalfd_see_only_the_programs_signals) {
  const sigset_t all = block_everything();
  const Thread waiter([&] {
    int signal = 0;
    CHECK(sigwait(&all, &signal) == 0 && signal == SIGUSR1);
  });
  const Thread reader([&] {
    auto* info = new signalfd_siginfo;
    CHECK(read(signalfd(-1, &all, 0), info, sizeof *info) == sizeof *info);
    CHECK(info->ssi_signo == SIGUSR2);
  });
  for (int i = 0; i < 3; ++i) leak_and_collect();
  pthread_kill(waiter.handle(), SIGUSR1);
  pthread_kill(reader.handle(), SIGUSR2);
}

// With the signal blocked in the program's only thread, the kernel offers it to gleaner's.
SCENARIO(background_threads_take_no_signal) {
  leak_and_collect();
  block_everything();
  const auto ordinary = [](int signal) {
    // Stopping and continuing discard each other, and the barrier needs the two faults unblocked.
    return catchable(signal) && signal != SIGCONT && signal != SIGSEGV && signal != SIGSYS;
  };
  for (int signal = 1; signal < NSIG; ++signal) {
    if (ordinary(signal)) CHECK(kill(getpid(), signal) == 0);
  }
  leak_and_collect();
  for (int signal = 1; signal < NSIG; ++signal) {
    const sigset_t set = signal_set(signal);
    const timespec at_once{};
    if (ordinary(signal)) CHECK(sigtimedwait(&set, nullptr, &at_once) == signal);
  }
}

SCENARIO(no_signal_number_is_taken) {
  static std::atomic<int> received[NSIG];
  leak_and_collect();
  for (int signal = 1; signal < NSIG; ++signal) {
    if (!catchable(signal)) continue;
    struct sigaction found {};
    CHECK(sigaction(signal, nullptr, &found) == 0);
    CHECK(found.sa_handler == SIG_DFL || found.sa_handler == SIG_IGN);
    handle(signal, [](int number, siginfo_t*, void*) { ++received[number]; });
  }
  collect_while_reading_logins();
  for (int signal = 1; signal < NSIG; ++signal) {
    if (catchable(signal)) CHECK(raise(signal) == 0);
  }
  leak_and_collect();
  for (int signal = 1; signal < NSIG; ++signal) {
    CHECK(received[signal] == (catchable(signal) ? 1 : 0));
  }
}

SCENARIO(handler_with_a_full_mask_writes_the_heap) {
  static char* block = filled_block(16 * kPage, 0);
  static std::atomic<std::size_t> calls = 0;
  static const Pipe channel;
  struct sigaction action {};
  action.sa_handler = [](int) {
    fill(block, 16 * kPage, ++calls);
    CHECK(write(channel.writer, block, 1) == 1 && read(channel.reader, block + kPage, 1) == 1);
  };
  sigfillset(&action.sa_mask);
  CHECK(sigaction(SIGUSR1, &action, nullptr) == 0);
  repeat_while_collecting([](std::size_t turn) {
    CHECK(raise(SIGUSR1) == 0);
    CHECK(calls == turn + 1 && intact(block, 16 * kPage, turn + 1));
  });
}

SCENARIO(own_sigsegv_handler) { expect_own_faults(SIGSEGV, inaccessible_page()); }

SCENARIO(own_sigbus_handler) {
  void* past_the_end =
      mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, temporary_file(), 0);
  CHECK(past_the_end != MAP_FAILED);
  expect_own_faults(SIGBUS, static_cast<char*>(past_the_end));
}

SCENARIO(own_sigsys_handler) {
  static std::atomic<std::size_t> traps = 0;
  leak_and_collect();
  handle(SIGSYS, [](int, siginfo_t* info, void* context) {
    CHECK(info->si_syscall == SYS_getsid);
    set_call_result(context, static_cast<long>(++traps));
  });
  filter_calls({SYS_getsid}, SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW);
  repeat_while_collecting(
      [](std::size_t turn) { CHECK(static_cast<std::size_t>(getsid(0)) == turn + 1); });
}

SCENARIO(stack_overflow_reaches_the_handler) {
  const stack_t alternate{malloc(64 * kKiB), 0, 64 * kKiB};
  CHECK(sigaltstack(&alternate, nullptr) == 0);
  handle(SIGSEGV, recover, SA_ONSTACK);
  const rlimit limit{kMiB, kMiB};
  CHECK(setrlimit(RLIMIT_STACK, &limit) == 0);
  repeat_while_collecting([](std::size_t turn) {
    if (sigsetjmp(recovery, 1) == 0) {
      for (;;) *static_cast<volatile char*>(alloca(1000)) = 1;
    }
    CHECK(static_cast<std::size_t>(faults) == turn + 1);
  });
}

SCENARIO(resetting_all_handlers_is_harmless) {
  char* block = filled_block(16 * kPage, 0);
  repeat_while_collecting([&](std::size_t turn) {
    for (int number = 1; number < NSIG; ++number) {
      CHECK((signal(number, turn % 2 == 0 ? SIG_DFL : SIG_IGN) != SIG_ERR) == catchable(number));
    }
    fill(block, 16 * kPage, turn);
  });
}

SCENARIO(a_real_crash_still_kills) {
  const rlimit no_core{0, 0};
  CHECK(setrlimit(RLIMIT_CORE, &no_core) == 0);
  leak_and_collect();
  const int status = status_of(spawn([] {
    leak_and_collect();
    crash_here(inaccessible_page());
  }));
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

// The runner looks at the core.
WORKLOAD(dump_core) {
  rlimit limit{};
  CHECK(getrlimit(RLIMIT_CORE, &limit) == 0);
  limit.rlim_cur = limit.rlim_max < 1024 * kMiB ? limit.rlim_max : 1024 * kMiB;
  CHECK(setrlimit(RLIMIT_CORE, &limit) == 0);
  leak_and_collect();
  crash_here(inaccessible_page());
}

// As SWI-Prolog does when a thread ends. Without signals, nothing comes of it.
SCENARIO(signal_stack_of_a_function_that_has_returned) {
  const auto use_frame = [](bool as_signal_stack) {
    char frame[64 * kKiB];
    fill(frame, sizeof frame, 3);
    const stack_t stack{.ss_sp = frame, .ss_flags = 0, .ss_size = sizeof frame - kKiB};
    if (as_signal_stack) return CHECK(sigaltstack(&stack, nullptr) == 0);
    leak_and_collect();
    CHECK(intact(frame, sizeof frame, 3));
  };
  const auto leave_stack_behind = [&] { use_frame(true), use_frame(false); };
  CHECK(status_of(spawn([&] { on_another_thread(leave_stack_behind); })) == 0);
  leak_and_collect();
  leave_stack_behind();
}

// With more threads than CPUs, some are still on their way out of the last stop.
SCENARIO(signal_stack_taken_away_by_another_thread) {
  constexpr std::size_t kThreads = 64;
  constexpr std::size_t kSize = 64 * kKiB;
  const auto try_in_child = [](void (*take_away)(void*)) {
    const pid_t child = spawn([&] {
      char* stacks = static_cast<char*>(map_pages(kThreads * kSize));
      std::atomic<std::size_t> ready = 0;
      for (std::size_t i = 0; i < kThreads; ++i) {
        new Thread([&, i] {
          const stack_t stack{.ss_sp = stacks + i * kSize, .ss_flags = 0, .ss_size = kSize};
          CHECK(sigaltstack(&stack, nullptr) == 0);
          for (++ready;;) pause();
        });
      }
      AWAIT(ready == kThreads);
      collect();
      take_away(stacks);
      leak_and_collect();
    });
    CHECK(status_of(child) == 0);
  };
  try_in_child([](void* pages) { CHECK(munmap(pages, kThreads * kSize) == 0); });
  try_in_child([](void* pages) { CHECK(mprotect(pages, kThreads * kSize, PROT_NONE) == 0); });
  leak_and_collect();
}

SCENARIO(signal_stack_released_while_registered) {
  const std::size_t size = 64 * kKiB;
  const auto use_as_signal_stack = [&](void* memory) {
    const stack_t stack{.ss_sp = memory, .ss_flags = 0, .ss_size = size};
    CHECK(sigaltstack(&stack, nullptr) == 0);
    return memory;
  };
  leak_and_collect();
  free(use_as_signal_stack(malloc(size)));
  char* successor = filled_block(size, 7);
  leak_and_collect();
  CHECK(intact(successor, size, 7));
  CHECK(munmap(use_as_signal_stack(map_pages(size)), size) == 0);
  leak_and_collect();
}

// With AMX a frame fills a stack of the least size that the kernel then accepts.
SCENARIO(signal_stack_is_outgrown_by_tile_registers) {
#ifdef __x86_64__
  constexpr std::size_t kSize = 12 * kKiB;
  const stack_t stack{.ss_sp = map_pages(kSize), .ss_flags = 0, .ss_size = kSize};
  CHECK(sigaltstack(&stack, nullptr) == 0);
  leak_and_collect();
  constexpr long kRequestPermission = 0x1023;
  constexpr long kTileData = 18;
  syscall(SYS_arch_prctl, kRequestPermission, kTileData);  // It fails on most CPUs.
  fill(stack.ss_sp, kSize, 1);
  leak_and_collect();
  CHECK(intact(stack.ss_sp, kSize, 1));
#endif
}

SCENARIO(coroutine_whose_mask_was_filled_by_hand) {
  ucontext_t caller;
  ucontext_t coroutine;
  CHECK(getcontext(&coroutine) == 0);
  coroutine.uc_stack = {.ss_sp = map_pages(kMiB), .ss_flags = 0, .ss_size = kMiB};
  coroutine.uc_link = &caller;
  memset(&coroutine.uc_sigmask, 0xff, sizeof coroutine.uc_sigmask);
  makecontext(&coroutine, leak_and_collect, 0);
  CHECK(swapcontext(&caller, &coroutine) == 0);
}

SCENARIO(raw_sigaction_refuses_bad_addresses) {
  leak_and_collect();
  CHECK(libc_call(SYS_rt_sigaction, {SIGUSR1, 8, 0, 8}) == -1 && errno == EFAULT);
  CHECK(libc_call(SYS_rt_sigaction, {SIGUSR1, 0, 8, 8}) == -1 && errno == EFAULT);
}
