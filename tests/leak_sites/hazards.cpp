// Taking stacks must not harm or show.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/leak_sites/cases.h"

CASE(leaves_no_trace) {
  REQUIRE(close_range(3, ~0U, 0) == 0);
  int ends[2];
  REQUIRE(pipe(ends) == 0 && ends[0] == 3 && write(ends[1], "data", 4) == 4);
  REQUIRE(dlopen("/no/such/library", RTLD_NOW) == nullptr);
  sigset_t before{};
  sigset_t after{};
  sigaddset(&before, SIGUSR1);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  std::feclearexcept(FE_ALL_EXCEPT);
  errno = EDOM;
  for (int turn = 0; turn < 100; ++turn) lose(100);
  REQUIRE(errno == EDOM && std::fetestexcept(FE_ALL_EXCEPT) == 0);
  pthread_sigmask(SIG_SETMASK, nullptr, &after);
  REQUIRE(std::memcmp(&before, &after, sizeof(long)) == 0);
  collect();

  REQUIRE(dlerror() != nullptr && dup(0) == 5);
  std::array<char, 8> data{};
  REQUIRE(read(ends[0], data.data(), data.size()) == 4);
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void*) {
        REQUIRE(std::strstr(library->dlpi_name, "libunwind") == nullptr);
        return 0;
      },
      nullptr);
  Dl_info thrower;
  REQUIRE(dladdr(dlsym(RTLD_DEFAULT, "_Unwind_RaiseException"), &thrower) != 0);
  REQUIRE(std::strstr(thrower.dli_fname, "libgcc_s") != nullptr);
}

// One thread allocates while it holds the loader's lock and waits for another that allocates.
CASE(loader_exceptions_and_forks) {
  std::atomic<long> allocations{0};
  const auto repeat = [](auto work) {
    return std::jthread([work](const std::stop_token& stop) {
      while (!stop.stop_requested()) work();
    });
  };
  const char* const plugin = beside_program("libfirst_plugin.so");
  const std::jthread allocator = repeat([&] {
    use_and_free(50);
    ++allocations;
  });
  const std::jthread loader = repeat([=] { REQUIRE(dlclose(dlopen(plugin, RTLD_NOW)) == 0); });
  const std::jthread thrower = repeat([] {
    try {
      throw std::runtime_error("long enough to be allocated");
    } catch (const std::exception&) {
    }
  });
  for (int turn = 0; turn < 30; ++turn) {
    dl_iterate_phdr(
        [](dl_phdr_info*, std::size_t, void* counter) {
          lose(100);
          const auto& count = *static_cast<std::atomic<long>*>(counter);
          for (const long seen = count; count < seen + 2;) std::this_thread::yield();
          return 1;
        },
        &allocations);
    const pid_t child = fork();
    if (child == 0) {
      use_and_free(100);
      _exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    if (turn % 10 == 0) collect();
  }
}

SITE void on_tiny_stack() {
  for (int turn = 0; turn < 10; ++turn) lose(100);
}

CASE(tiny_stack) {
  constexpr std::size_t kPage = 4096;
  // Lazy binding would need more than this stack by itself.
  use_and_free(100);
  auto* memory =
      static_cast<char*>(mmap(nullptr, 3 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(memory + kPage, kPage, PROT_READ | PROT_WRITE) == 0);
  ucontext_t home;
  ucontext_t coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = {memory + kPage, 0, 1024};
  coroutine.uc_link = &home;
  makecontext(&coroutine, on_tiny_stack, 0);
  REQUIRE(swapcontext(&home, &coroutine) == 0);
  munmap(memory, 3 * kPage);
}

SITE void be_interrupted() { REQUIRE(raise(SIGUSR1) == 0); }

CASE(signal_handlers) {
  static std::array<char, 64 << 10> stack;
  const stack_t other{stack.data(), 0, stack.size()};
  struct sigaction action {};
  action.sa_flags = SA_ONSTACK;
  REQUIRE(sigaltstack(&other, nullptr) == 0);
  action.sa_handler = [](int) { lose(100); };
  REQUIRE(sigaction(SIGUSR1, &action, nullptr) == 0);
  for (int turn = 0; turn < 10; ++turn) be_interrupted();
  collect();  // From now on the handler runs behind gleaner's trampoline.
  action.sa_handler = [](int) { lose_elsewhere(100); };
  REQUIRE(sigaction(SIGUSR1, &action, nullptr) == 0);
  for (int turn = 0; turn < 10; ++turn) be_interrupted();
  stack.fill(0);
}

// Each calls `lose(100)` with wrong unwind information, or with none and a wild frame pointer.
#ifdef __x86_64__
#define FRAME_POINTER "%rbp"
#define ENTER "push %rbp\nmov $0x7000, %rbp\n"
#define LOSE_AND_RETURN "\nmov $100, %edi\ncall lose\npop %rbp\nret\n"
#else
#define FRAME_POINTER "x29"
#define ENTER "stp x29, x30, [sp, #-16]!\n.cfi_offset x30, -8\nmov x29, #0x7000\n"
#define LOSE_AND_RETURN "\nmov x0, #100\nbl lose\nldp x29, x30, [sp], #16\nret\n"
#endif
#define MISLEADING(name, directives)                                                      \
  extern "C" void name();                                                                 \
  asm(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name          \
      ":\n.cfi_startproc\n" ENTER directives LOSE_AND_RETURN ".cfi_endproc\n.size " #name \
      ", .-" #name "\n.popsection")
MISLEADING(frame_far_away, ".cfi_def_cfa_offset 0x7000000");
MISLEADING(frame_at_wild_pointer, ".cfi_def_cfa " FRAME_POINTER ", 16");
MISLEADING(frame_is_itself, ".cfi_def_cfa_offset 0");
MISLEADING(expression_loops, ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff");
MISLEADING(expression_reads_null, ".cfi_escape 0x0f, 2, 0x31, 0x06");
MISLEADING(restores_nothing, ".cfi_escape 0x0b");
MISLEADING(no_information, ".cfi_endproc" LOSE_AND_RETURN ".cfi_startproc");

CASE(bad_unwind_information) {
  for (const auto function :
       {frame_far_away, frame_at_wild_pointer, frame_is_itself, expression_loops,
        expression_reads_null, restores_nothing, no_information}) {
    for (int turn = 0; turn < 10; ++turn) function();
  }
}

SITE void with_aligned_frame(std::size_t size) {
  alignas(128) std::array<char, 128> aligned{};
  auto* variable = static_cast<char*>(alloca(size));
  explicit_bzero(variable, size);
  explicit_bzero(aligned.data(), aligned.size());
  lose(100);
}
SITE void call_aligned_frame() {
  for (std::size_t size = 16; size <= 160; size += 16) with_aligned_frame(size);
}
SITE void recurse(int depth) { depth > 0 ? recurse(depth - 1) : lose_elsewhere(100); }

CASE(unusual_frames) {
  call_aligned_frame();
  for (int turn = 0; turn < 10; ++turn) recurse(1000);
}

// A leak starts sampling by itself, after the program has made mapping code and renaming fatal.
CASE(sandboxed) {
  std::array<sock_filter, 7> steps{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_renameat, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{steps.size(), steps.data()};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  for (int round = 0; round < 3; ++round) {
    for (int turn = 0; turn < 8000; ++turn) lose(1000);
    collect();
  }
  REQUIRE(stats().leaked_bytes > 16 * kMiB);
}

static void exit_soon() {
  lose(100);
  REQUIRE(signal(SIGALRM, [](int) { exit(0); }) != SIG_ERR);
  const itimerval soon{{}, {0, 2000}};
  REQUIRE(setitimer(ITIMER_REAL, &soon, nullptr) == 0);
}

// The collector stands aside for each call.
CASE(exits_while_unsharing) {
  exit_soon();
  for (;;) unshare(0);
}

// The handler is likely to interrupt malloc, now and then with a lock held.
CASE(exits_while_allocating) {
  exit_soon();
  for (;;) free(malloc(kMiB));
}
