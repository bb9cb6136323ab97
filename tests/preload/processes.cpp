// Forks, daemons and descriptors.
#include <dirent.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/preload/scenario.h"

namespace {

std::size_t open_descriptors() {
  std::size_t count = 0;
  DIR* directory = opendir("/proc/self/fd");
  while (readdir(directory) != nullptr) ++count;
  closedir(directory);
  return count;
}

bool readable(int file, int timeout_ms) {
  pollfd request{file, POLLIN, 0};
  return poll(&request, 1, timeout_ms) == 1;
}

}  // namespace

SCENARIO(fork_in_any_phase) {
  static char* from_handler = nullptr;
  const auto release = [] {
    CHECK(intact(from_handler, 100'000, 1));
    free(from_handler);
    free(filled_block(5000, 0));
  };
  CHECK(pthread_atfork([] { from_handler = filled_block(100'000, 1); }, release, release) == 0);
  char* block = filled_block(16 * kPage, 0);
  const int zeros = open("/dev/zero", O_RDONLY);
  repeat_while_collecting([&](std::size_t turn) {
    const pid_t child = spawn([&] {
      // No protection may outlive the collector that the fork left behind.
      CHECK(intact(block, 16 * kPage, turn));
      CHECK(read(zeros, block, 8 * kPage) == 8 * kPage);
      fill(block, 16 * kPage, 0);
      free(filled_block(kMiB, 0));
    });
    fill(block, 16 * kPage, turn + 1);
    CHECK(status_of(child) == 0);
  });
}

SCENARIO(children_collect_too) {
  leak_and_collect();
  char* inherited = filled_block(200, 1);
  const Leaker leaker;
  const auto live_on = [&] {
    leak_and_collect();
    CHECK(intact(inherited, 200, 1));
  };
  const Thread forker([&] {
    const pid_t child = spawn([&] {
      live_on();
      CHECK(status_of(spawn(live_on)) == 0);
    });
    CHECK(status_of(child) == 0);
  });
}

SCENARIO(vfork_posix_spawn_and_popen) {
  char* arguments[] = {strdup("true"), nullptr};
  char* no_environment[] = {nullptr};
  repeat_while_collecting([&](std::size_t) {
    pid_t child = vfork();
    if (child == 0) {
      execve("/bin/true", arguments, no_environment);
      _exit(1);
    }
    CHECK(status_of(child) == 0);
    CHECK(posix_spawn(&child, "/bin/true", nullptr, nullptr, arguments, environ) == 0);
    CHECK(status_of(child) == 0);
    CHECK(posix_spawn(&child, "/no/such/file", nullptr, nullptr, arguments, environ) == ENOENT);
    FILE* output = popen("echo hello", "r");
    char line[16];
    CHECK(fgets(line, sizeof line, output) != nullptr && strcmp(line, "hello\n") == 0);
    CHECK(pclose(output) == 0);
  });
}

// A stop signal left pending, or a mask left changed, would reach a program that has no gleaner.
SCENARIO(exec_in_any_phase) {
  for (int turn = 0; turn < 6; ++turn) {
    const pid_t child = spawn([&] {
      leak_and_collect();
      nap(turn * 170'000);
      char* no_environment[] = {nullptr};
      execle("/bin/grep", "grep", "-qzP", R"(SigPnd:\t0+\nShdPnd:\t0+\nSigBlk:\t0+\n)",
             "/proc/self/status", nullptr, no_environment);
      _exit(2);
    });
    CHECK(status_of(child) == 0);
  }
  leak_and_collect();
  exec_scenario("leaks_leave");
}

SCENARIO(leaks_leave) { leak_and_collect(); }

SCENARIO(daemon_collects) {
  CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);  // So that the daemon's end can be seen.
  leak_and_collect();
  const pid_t child = spawn([] {
    leak_and_collect();
    CHECK(daemon(0, 1) == 0);
    alarm(30);  // It has left the process group that the runner would end.
    leak_and_collect();
  });
  int status = -1;
  CHECK(status_of(child) == 0 && wait(&status) > 0 && status == 0);
}

SCENARIO(no_child_process_appears) {
  static std::atomic<int> signals = 0;
  handle(SIGCHLD, [](int, siginfo_t*, void*) { ++signals; });
  repeat_while_collecting([](std::size_t) {
    CHECK(waitpid(-1, nullptr, WNOHANG | __WALL) == -1 && errno == ECHILD);
    nap(100'000);
  });
  CHECK(signals == 0);
}

SCENARIO(next_descriptor_is_the_lowest) {
  closefrom(3);
  const std::size_t before = open_descriptors();
  repeat_while_collecting([&](std::size_t) {
    CHECK(open("/dev/null", O_RDONLY) == 3 && dup(3) == 4);
    CHECK(close(3) == 0 && close(4) == 0);
    CHECK(open_descriptors() == before);
  });
}

SCENARIO(closing_and_reusing_every_descriptor) {
  leak_and_collect();
  for (int file = 3; file < 2048; ++file) close(file);
  closefrom(3);
  const Pipe channels[32];
  for (const Pipe& channel : channels) CHECK(write(channel.writer, "mine", 4) == 4);
  leak_and_collect();
  leak_and_collect();
  for (const Pipe& channel : channels) {
    char data[16];
    CHECK(readable(channel.reader, 0) && read(channel.reader, data, sizeof data) == 4);
  }
}

// A copy of the descriptor table, made when gleaner's thread starts, would hold the pipe open.
SCENARIO(closed_pipes_reach_their_end) {
  leak_and_collect();
  Pipe channel;
  const Pipe release;
  const pid_t child = spawn([&] {
    CHECK(dup2(channel.writer, STDOUT_FILENO) >= 0 && dup2(channel.writer, STDERR_FILENO) >= 0);
    leak_and_collect();
    close(channel.writer), close(STDOUT_FILENO), close(STDERR_FILENO);
    CHECK(readable(release.reader, kPatience / kMillisecond));
  });
  channel.close_writer();
  char byte = 0;
  CHECK(readable(channel.reader, kPatience / kMillisecond) && read(channel.reader, &byte, 1) == 0);
  CHECK(write(release.writer, "x", 1) == 1 && status_of(child) == 0);
}

SCENARIO(pipes_reach_their_end_once_descriptors_are_unshared) {
  const auto expect_end_after = [](auto leave_table) {
    leak_and_collect();
    Pipe channel;
    leave_table(channel.writer);
    channel.close_writer();
    CHECK(readable(channel.reader, kPatience / kMillisecond));
  };
  expect_end_after([](int writer) { close_range(writer, writer, CLOSE_RANGE_UNSHARE); });
  expect_end_after([](int) { CHECK(unshare(CLONE_FILES) == 0); });
  for (const int flags : {CLONE_FILES, CLONE_FILES | CLONE_FS}) {
    expect_end_after([&](int) { on_another_thread([&] { CHECK(unshare(flags) == 0); }); });
  }
}

// The runner switches the trace on, so that gleaner has something to say.
WORKLOAD(descriptor_two_becomes_a_socket) {
  const Pipe client(SOCK_STREAM);
  const int original = dup(STDERR_FILENO);
  leak_and_collect();
  CHECK(close(STDERR_FILENO) == 0 && dup(client.writer) == STDERR_FILENO);
  leak_and_collect();
  leak_and_collect();
  const bool received = readable(client.reader, 50);
  CHECK(dup2(original, STDERR_FILENO) >= 0 && !received);
}

// This needs the trace too.
WORKLOAD(descriptor_two_becomes_a_file) {
  constexpr int kAppend = O_WRONLY | O_CREAT | O_APPEND;
  const auto is_written = [] {
    await_cycle();
    struct stat status {};
    return fstat(STDERR_FILENO, &status) == 0 && status.st_size > 0;
  };
  close(STDERR_FILENO);
  CHECK(open("data", kAppend, 0600) == STDERR_FILENO && !is_written() && !is_written());
  CHECK(dup2(open("named", kAppend, 0600), STDERR_FILENO) >= 0);
  AWAIT(is_written());
  CHECK(freopen("reopened", "a", stderr) != nullptr);
  AWAIT(is_written());
  close(STDOUT_FILENO), close(STDERR_FILENO);
  CHECK(dup(open("both", kAppend, 0600)) == STDERR_FILENO);
  AWAIT(is_written());
}

SCENARIO(handler_installed_in_a_vfork_child) {
  static volatile bool handled = false;
  leak_and_collect();
  // NOLINTBEGIN(clang-analyzer-*fork): real programs do this much before they exec.
  const pid_t child = vfork();
  if (child == 0) {
    handle(SIGUSR1, [](int, siginfo_t*, void*) { handled = true; });
    _exit(kill(getpid(), SIGUSR1));
  }
  // NOLINTEND(clang-analyzer-*fork)
  CHECK(status_of(child) == 0 && handled);
  CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
}

// glibc allows it for as long as the program has one thread.
SCENARIO(fork_from_a_handler_that_interrupts_malloc) {
  static std::atomic<int> forks = 0;
  handle(SIGALRM, [](int, siginfo_t*, void*) {
    const pid_t child = forks % 2 == 0 ? fork() : _Fork();
    if (child == 0) _exit(0);
    CHECK(status_of(child) == 0);
    ++forks;
  });
  void* blocks[16] = {};
  for (int round = 0; round < 40; ++round) {
    ualarm(300, 0);
    for (std::size_t turn = 0; forks == round; ++turn) {
      free(blocks[turn % 16]);
      blocks[turn % 16] = malloc(300'000 + turn * 7919 % 300'000);
    }
  }
  leak_and_collect();
}

// getline allocates under a stream's lock, fflush(NULL) wants that lock while it holds the list of
// streams, and fork wants the list and the allocator.
SCENARIO(fork_beside_getline_and_fflush) {
  FILE* file = fdopen(temporary_file(), "w+");
  CHECK(fwrite(filled_block(300'000, 0), 300'000, 1, file) == 1);
  std::atomic<bool> done = false;
  const Thread reader([&] {
    for (; !done; nap(20'000)) {
      char* line = nullptr;
      std::size_t size = 0;
      CHECK(fseek(file, 0, SEEK_SET) == 0 && getline(&line, &size, file) == 300'000);
      free(line);
    }
  });
  const Thread flusher([&] {
    for (; !done; nap(50'000)) fflush(nullptr);
  });
  for (int i = 0; i < 100; ++i) CHECK(status_of(spawn([] {})) == 0);
  done = true;
  leak_and_collect();
}
