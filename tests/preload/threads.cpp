// Every thread is found and stopped, however it began and however it ends.
#include <aio.h>
#include <dirent.h>
#include <netdb.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <threads.h>

#include <cfenv>
#include <climits>
#include <ctime>

#include "tests/preload/async_io.h"
#include "tests/preload/scenario.h"

namespace {

// Passes only if the stack of the calling thread is a root.
void hold_blocks_on_this_stack() {
  Kept kept;
  char* volatile on_stack[Kept::kMost];
  for (std::size_t i = 0; i < kept.count(); ++i) on_stack[i] = kept[i];
  CHECK(kept.survives());
  for (std::size_t i = 0; i < kept.count(); ++i) free(on_stack[i]);
}

void allocate_every_size(std::size_t seed) {
  for (std::size_t size = 16; size <= 32 * kKiB; size *= 2) {
    char* block = filled_block(size, seed);
    CHECK(intact(block, size, seed));
    free(block);
  }
}

// A notification that runs on a thread which glibc starts for itself.
sigevent on_new_thread(std::atomic<bool>& done) {
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD;
  event.sigev_value.sival_ptr = &done;
  event.sigev_notify_function = [](sigval value) {
    hold_blocks_on_this_stack();
    *static_cast<std::atomic<bool>*>(value.sival_ptr) = true;
  };
  return event;
}

// The least that the kernel accepts, with nothing writable below it.
void use_minimal_signal_stack() {
  auto* pages = static_cast<char*>(map_pages(16 * kPage));
  CHECK(mprotect(pages, 2 * kPage, PROT_NONE) == 0);
  stack_t stack{.ss_sp = pages + 2 * kPage, .ss_flags = 0, .ss_size = 2 * kKiB};
  while (sigaltstack(&stack, nullptr) != 0) stack.ss_size += kKiB;
}

void wait_for_end(const Pipe& channel) {
  char byte = 0;
  CHECK(read(channel.reader, &byte, 1) == 0);
}

}  // namespace

SCENARIO(timer_thread) {
  std::atomic<bool> done = false;
  sigevent event = on_new_thread(done);
  timer_t timer = nullptr;
  const itimerspec soon{{}, {0, kMillisecond}};
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  leak_and_collect();  // glibc's helper thread is now waiting, with every signal blocked.
  CHECK(timer_settime(timer, 0, &soon, nullptr) == 0);
  AWAIT(done);
}

SCENARIO(getaddrinfo_a_thread) {
  std::atomic<bool> done = false;
  sigevent event = on_new_thread(done);
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  gaicb request{};
  request.ar_name = "127.0.0.1";
  request.ar_request = &hints;
  gaicb* requests[] = {&request};
  CHECK(getaddrinfo_a(GAI_NOWAIT, requests, 1, &event) == 0);
  AWAIT(done);
  CHECK(gai_error(&request) == 0 && request.ar_result->ai_family == AF_INET);
}

SCENARIO(posix_aio_thread) {
  std::atomic<bool> done = false;
  const Pipe channel;
  char* buffer = filled_block(kPage, 0);
  aiocb request{};
  request.aio_fildes = channel.reader;
  request.aio_buf = buffer;
  request.aio_nbytes = kPage;
  request.aio_sigevent = on_new_thread(done);
  CHECK(aio_read(&request) == 0);
  leak_and_collect();
  CHECK(write(channel.writer, filled_block(kPage, 1), kPage) == kPage);
  AWAIT(done);
  CHECK(aio_return(&request) == kPage && intact(buffer, kPage, 1));
}

SCENARIO(c11_thread) {
  thrd_t thread{};
  int result = 0;
  const auto body = [](void*) { return hold_blocks_on_this_stack(), 42; };
  CHECK(thrd_create(&thread, body, nullptr) == thrd_success);
  CHECK(thrd_join(thread, &result) == thrd_success && result == 42);
}

SCENARIO(io_uring_workers_never_answer) {
  Ring ring;
  const int file = temporary_file();
  char* data = filled_block(kPage, 1);
  repeat_while_collecting([&](std::size_t) {
    ring.submit(IORING_OP_WRITE, file, data, kPage, nullptr, IOSQE_ASYNC);
    CHECK(ring.complete().res == kPage);
  });
}

SCENARIO(threads_start_and_exit_mid_cycle) {
  repeat_while_collecting([](std::size_t turn) {
    char* result = nullptr;
    {
      const Thread first([&] { result = filled_block(300, turn); });
      const Thread second([&] { allocate_every_size(turn); });
    }
    CHECK(intact(result, 300, turn));
    free(result);
  });
}

SCENARIO(threads_are_cancelled_mid_cycle) {
  static std::atomic<std::size_t> cleanups = 0;
  static const Pipe silent;
  const auto body = [](void* turn) -> void* {
    pthread_cleanup_push([](void*) { ++cleanups; }, nullptr);
    char* buffer = filled_block(100, 0);
    const auto kind = reinterpret_cast<std::uintptr_t>(turn) % 3;
    if (kind == 0) sleep(1000);
    if (kind == 1) CHECK(read(silent.reader, buffer, 1) == 1);
    for (;;) allocate_every_size(0), pthread_testcancel();
    pthread_cleanup_pop(0);
  };
  repeat_while_collecting([&](std::size_t turn) {
    pthread_t thread{};
    void* result = nullptr;
    CHECK(pthread_create(&thread, nullptr, body, reinterpret_cast<void*>(turn)) == 0);
    nap(static_cast<std::int64_t>(turn % 5) * 50'000);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    CHECK(result == PTHREAD_CANCELED && cleanups == turn + 1);
  });
}

SCENARIO(thread_with_a_minimal_stack) {
  // In a child, since such a signal stack changes how every thread is stopped.
  CHECK(status_of(spawn([] { use_minimal_signal_stack(), leak_and_collect(); })) == 0);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
  const Leaker leaker;
  const Thread small(
      [&] {
        for (std::size_t turn = 0; !leaker.has_run(); ++turn) {
          allocate_every_size(turn);
          nap(50'000);
        }
      },
      &attributes);
}

// The kernel writes the thread's rseq area, and its id when it ends, at the top of this block.
SCENARIO(thread_stack_from_malloc) {
  const std::size_t size = 256 * kKiB;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK(pthread_attr_setstack(&attributes, aligned_alloc(kPage, size), size) == 0);
  on_another_thread(hold_blocks_on_this_stack, &attributes);
  repeat_while_collecting([&](std::size_t turn) {
    const Thread brief([&] { allocate_every_size(turn), nap(100'000); }, &attributes);
  });
}

// Without the privilege the thread is only pinned, and keeps its policy and niceness.
SCENARIO(scheduling_of_the_first_leaker_is_not_passed_on) {
  cpu_set_t all;
  CHECK(sched_getaffinity(0, sizeof all, &all) == 0);
  const int policy = sched_getscheduler(0);
  const int niceness = getpriority(PRIO_PROCESS, 0);
  on_another_thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    const sched_param lowest{1};
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    setpriority(PRIO_PROCESS, 0, niceness - 1);
    sched_setscheduler(0, SCHED_FIFO, &lowest);
    leak_and_collect();
    CHECK(sched_getaffinity(0, sizeof one, &one) == 0 && CPU_COUNT(&one) == 1);
    DIR* tasks = opendir("/proc/self/task");
    while (const dirent* task = readdir(tasks)) {
      const auto id = static_cast<pid_t>(strtol(task->d_name, nullptr, 10));
      if (id == 0 || id == gettid()) continue;
      cpu_set_t allowed;
      CHECK(sched_getaffinity(id, sizeof allowed, &allowed) == 0 && CPU_EQUAL(&allowed, &all));
      CHECK(sched_getscheduler(id) == policy && getpriority(PRIO_PROCESS, id) == niceness);
    }
    closedir(tasks);
  });
}

// As with gfortran's -ffpe-trap. The mark reads words as doubles, and a report has estimates.
SCENARIO(floating_point_traps_are_not_passed_on) {
  [[maybe_unused]] static volatile double near_a_block =
      static_cast<double>(reinterpret_cast<std::uintptr_t>(filled_block(100, 0))) + 0.5;
  feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_ALL_EXCEPT);
  const int enabled = fegetexcept();  // Few Arm processors can trap.
  leak_and_collect();
  CHECK(fegetexcept() == enabled && fetestexcept(FE_ALL_EXCEPT) == 0);
}

SCENARIO(thread_that_may_not_read_the_cycle_counter) {
  on_another_thread([] {
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV);  // Only x86-64 is sure to have it.
    CHECK(usleep(1) == 0);
    collect();
  });
  leak_and_collect();
}

SCENARIO(five_hundred_idle_threads) {
  const std::size_t before = resident_bytes();
  Pipe channel;
  std::atomic<int> started = 0;
  Thread* threads[500];
  for (Thread*& thread : threads) {
    thread = new Thread([&] {
      char* block = filled_block(100, 3);
      ++started;
      wait_for_end(channel);
      CHECK(intact(block, 100, 3));
    });
  }
  AWAIT(started == 500);
  leak_and_collect();
  CHECK(resident_bytes() < before + 64 * kMiB);
  channel.close_writer();
  for (Thread* thread : threads) delete thread;
}

SCENARIO(thread_churn_leaves_nothing_behind) {
  const auto churn = [](std::size_t threads) {
    for (std::size_t i = 0; i < threads; ++i) on_another_thread([&] { allocate_every_size(i); });
    const std::size_t resident = resident_bytes();
    leak_and_collect();
    return resident;
  };
  const std::size_t before = churn(50);
  CHECK(churn(1000) < before + 16 * kMiB);
}

SCENARIO(malloc_in_thread_destructors) {
  static std::atomic<std::size_t> calls = 0;
  static pthread_key_t key;
  struct Local {
    ~Local() { allocate_every_size(++calls); }
  };
  // Setting the key again makes glibc call back in every round, after any clean-up of gleaner's.
  const auto destructor = [](void* block) {
    CHECK(intact(block, 100, 5));
    free(block);
    allocate_every_size(++calls);
    pthread_setspecific(key, filled_block(100, 5));
  };
  CHECK(pthread_key_create(&key, destructor) == 0);
  repeat_while_collecting([](std::size_t turn) {
    on_another_thread([] {
      thread_local const Local local;
      pthread_setspecific(key, filled_block(100, 5));
    });
    CHECK(calls == (turn + 1) * (1 + PTHREAD_DESTRUCTOR_ITERATIONS));
  });
}

SCENARIO(process_ends_after_pthread_exit_from_main) {
  leak_and_collect();
  static const Pipe channel;
  const pid_t child = spawn([] {
    leak_and_collect();
    new Thread([main_thread = pthread_self()] {
      CHECK(pthread_join(main_thread, nullptr) == 0);
      hold_blocks_on_this_stack();
      CHECK(write(channel.writer, "x", 1) == 1);
    });
    pthread_exit(nullptr);
  });
  int status = -1;
  AWAIT(waitpid(child, &status, WNOHANG) == child);
  char byte = 0;
  CHECK(status == 0 && read(channel.reader, &byte, 1) == 1);
}
