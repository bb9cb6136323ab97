// Sequences of steps that services take, and ways out of a handler other than returning.
#include <execinfo.h>
#include <grp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <ucontext.h>

#include <csetjmp>

#include "tests/preload/scenario.h"

namespace {

void tick_every(long microseconds) {
  const itimerval period{{0, microseconds}, {0, microseconds}};
  CHECK(setitimer(ITIMER_REAL, &period, nullptr) == 0);
}

// The ticks go to this thread alone.
template <class Step>
void repeat_with_ticks(Step step) {
  block_signal(SIGALRM);
  const Leaker leaker;
  const sigset_t ticks = signal_set(SIGALRM);
  CHECK(pthread_sigmask(SIG_UNBLOCK, &ticks, nullptr) == 0);
  tick_every(500);
  for (std::size_t turn = 0; !leaker.has_run(); ++turn) step(turn);
  tick_every(0);
}

void cancel_a_thread() {
  const Thread sleeper([] { pause(); });
  CHECK(pthread_cancel(sleeper.handle()) == 0);
}

}  // namespace

// Each of these steps needs the collector out of the way, and it cannot open /proc again.
SCENARIO(chroot_is_followed_by_steps_that_need_quiet) {
  void* frame = nullptr;
  backtrace(&frame, 1);  // Loads the unwinder, which cancelling needs.
  CHECK(chroot(".") == 0 && chdir("/") == 0);
  leak_and_collect();
  cancel_a_thread();
  leak_and_collect();
  char local[64 * kKiB];
  const stack_t stack{.ss_sp = local, .ss_flags = 0, .ss_size = sizeof local};
  CHECK(sigaltstack(&stack, nullptr) == 0);
  CHECK(mremap(nullptr, kPage, 2 * kPage, MREMAP_MAYMOVE) == MAP_FAILED && errno == EFAULT);
  leak_and_collect();
}

SCENARIO(privileges_are_dropped_before_the_first_cycle) {
  CHECK(chdir("/") == 0 && close_range(3, ~0U, 0) == 0);
  umask(0777);
  CHECK(setgroups(0, nullptr) == 0 && setresgid(65534, 65534, 65534) == 0);
  CHECK(setresuid(65534, 65534, 65534) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0);
  on_another_thread(expect_resident_memory_to_level_off);
}

SCENARIO(every_descriptor_is_in_use) {
  const rlimit few{32, 32};
  CHECK(setrlimit(RLIMIT_NOFILE, &few) == 0);
  while (dup(STDIN_FILENO) >= 0) continue;
  leak_and_collect();
}

// Such a process can start no more threads.
SCENARIO(children_are_given_a_pid_namespace) {
  const int own = open("/proc/self/ns/pid", O_RDONLY);
  CHECK(unshare(CLONE_NEWPID) == 0);
  CHECK(status_of(spawn([] { CHECK(getpid() == 1); })) == 0);
  leak_and_collect();
  const int other = open("/proc/self/ns/pid_for_children", O_RDONLY);
  CHECK(setns(own, CLONE_NEWPID) == 0 && setns(other, CLONE_NEWPID) == 0);
  leak_and_collect();
}

SCENARIO(started_with_every_signal_blocked) {
  const std::uint64_t all = ~std::uint64_t{0};
  CHECK(inline_call(SYS_rt_sigprocmask, {SIG_SETMASK, reinterpret_cast<long>(&all), 0, 8}) == 0);
  exec_scenario("leaks_leave");
}

SCENARIO(stopped_and_continued_in_any_phase) {
  const pid_t child =
      spawn([] { repeat_while_collecting([](std::size_t) { nap(kMillisecond); }); });
  for (int status = 0;; nap(2 * kMillisecond)) {
    CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
    if (!WIFSTOPPED(status)) {
      CHECK(status == 0);
      break;
    }
    CHECK(kill(child, SIGCONT) == 0);
  }
  leak_and_collect();
}

SCENARIO(handler_jumps_out_of_a_read) {
  static sigjmp_buf landing;
  static volatile bool may_jump = false;
  handle(SIGALRM, [](int, siginfo_t*, void*) {
    if (may_jump) may_jump = false, siglongjmp(landing, 1);
  });
  const Pipe silent;
  char* buffer = filled_block(100'000, 0);
  repeat_with_ticks([&](std::size_t turn) {
    if (sigsetjmp(landing, 1) == 0) {
      may_jump = true;
      CHECK(read(silent.reader, buffer, 100'000) == 0);
    }
    fill(buffer, 100'000, turn);
    sigset_t blocked;
    CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &blocked) == 0 && sigisemptyset(&blocked) == 1);
  });
}

// As libraries of preemptive user-level threads do.
SCENARIO(handler_switches_to_another_stack) {
  static ucontext_t preempted;
  static ucontext_t other;
  static char* scratch = filled_block(100'000, 0);
  CHECK(getcontext(&other) == 0);
  other.uc_stack = {.ss_sp = malloc(256 * kKiB), .ss_flags = 0, .ss_size = 256 * kKiB};
  sigaddset(&other.uc_sigmask, SIGALRM);
  const auto take_turns = [] {
    for (std::size_t turn = 1;; ++turn) {
      CHECK(intact(scratch, 100'000, turn - 1));
      fill(scratch, 100'000, turn);
      CHECK(swapcontext(&other, &preempted) == 0);
    }
  };
  makecontext(&other, take_turns, 0);
  handle(SIGALRM, [](int, siginfo_t*, void*) { CHECK(swapcontext(&preempted, &other) == 0); });
  repeat_with_ticks([](std::size_t turn) {
    char* block = filled_block(5000, turn);
    CHECK(intact(block, 5000, turn));
    free(block);
  });
}

// As profilers and crash reporters do.
SCENARIO(handler_unwinds_to_the_interrupted_code) {
  static void* outermost = nullptr;
  void* frames[64];
  outermost = frames[backtrace(frames, 64) - 1];
  handle(SIGALRM, [](int, siginfo_t*, void*) {
    void* seen[64];
    CHECK(seen[backtrace(seen, 64) - 1] == outermost);
  });
  const Pipe silent;
  repeat_with_ticks([&](std::size_t turn) {
    char* block = filled_block(5000, turn);
    CHECK(read(silent.reader, block, 5000) == -1 && errno == EINTR);
    free(block);
  });
}
