// The program's own signals end or restart a blocking call exactly as they do on glibc.
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <cctype>

#include "tests/preload/async_io.h"
#include "tests/preload/scenario.h"

namespace {

std::atomic<std::size_t> signals_handled = 0;

void count_signal(int /*signal*/) { ++signals_handled; }

void count_signals(int flags) {
  handle(
      SIGUSR1, [](int signal, siginfo_t*, void*) { count_signal(signal); }, flags);
}

// Sends one signal for each read, while stops come and go. A read that restarts never ends.
void expect_each_signal_to_end_a_read(long number) {
  const Pipe silent;
  std::atomic<pid_t> sleeper = 0;
  std::atomic<std::size_t> ended = 0;
  const Thread reader([&] {
    sleeper = gettid();
    char byte = 0;
    const iovec piece{&byte, 1};
    while ((number == SYS_read ? read(silent.reader, &byte, 1)
                               : preadv2(silent.reader, &piece, 1, -1, 0)) != 1) {
      CHECK(errno == EINTR && signals_handled == ended + 1);
      ++ended;
    }
  });
  // A thread that is held by a stop is asleep too, so only the kernel's word for `read` will do.
  AWAIT(sleeper != 0);
  char path[64];
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", sleeper.load());
  const int call = open(path, O_RDONLY);
  const auto in_read = [&] {
    char text[256] = {};
    return pread(call, text, sizeof text - 1, 0) > 2 && isdigit(text[0]) && atol(text) == number;
  };
  repeat_while_collecting([&](std::size_t turn) {
    AWAIT(in_read());
    // Wait a little for a stop to take the thread out of the call, and aim at that.
    const std::int64_t end = now() + kMillisecond;
    while (turn % 2 == 0 && in_read() && now() < end) continue;
    CHECK(pthread_kill(reader.handle(), SIGUSR1) == 0);
    AWAIT(ended == turn + 1);
  });
  CHECK(write(silent.writer, "x", 1) == 1);
}

}  // namespace

SCENARIO(handler_without_sa_restart_ends_every_read) {
  count_signals(0);
  expect_each_signal_to_end_a_read(SYS_read);
}

SCENARIO(siginterrupt_takes_effect) {
  leak_and_collect();
  CHECK(signal(SIGUSR1, count_signal) != SIG_ERR);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  CHECK(siginterrupt(SIGUSR1, 1) == 0);
#pragma GCC diagnostic pop
  expect_each_signal_to_end_a_read(SYS_preadv2);
}

// The kernel drops such a signal, unless it finds it blocked: then it wakes some other thread.
SCENARIO(ignored_signals_cause_no_eintr) {
  std::atomic<bool> done = false;
  const Thread waiter([&] {
    const int events = epoll_create1(0);
    epoll_event event{};
    while (!done) CHECK(epoll_wait(events, &event, 1, 10) == 0);
  });
  // pthread_create itself blocks signals, so none is sent until all threads have started.
  std::atomic<bool> started = false;
  const Thread sender([&] {
    AWAIT(started);
    for (; !done; nap(20'000)) CHECK(kill(getpid(), SIGWINCH) == 0);
  });
  char* pages = filled_block(1024 * kPage, 0);
  repeat_while_collecting([&](std::size_t turn) {
    started = true;
    pages[turn * 7 % 1024 * kPage] = 1;
    getppid();
  });
  done = true;
}

SCENARIO(recv_waitall_completes_whole_after_a_restarting_handler) {
  count_signals(SA_RESTART);
  const Pipe channel(SOCK_STREAM);
  std::atomic<pid_t> sleeper = 0;
  leak_and_collect();
  const Thread receiver([&] {
    char bytes[2];
    sleeper = gettid();
    CHECK(recv(channel.reader, bytes, 2, MSG_WAITALL) == 2);
  });
  await_asleep(sleeper);
  CHECK(pthread_kill(receiver.handle(), SIGUSR1) == 0);
  AWAIT(signals_handled == 1);
  for (int part = 0; part < 2; ++part) {
    await_asleep(sleeper);
    leak_and_collect();
    CHECK(write(channel.writer, "x", 1) == 1);
  }
}

// On this kind of socket the timeout is for each wait for room, and not for the whole call.
SCENARIO(unix_socket_write_outlasts_its_timeout_while_it_progresses) {
  Pipe channel(SOCK_STREAM);
  const timeval timeout{0, 200'000};
  CHECK(setsockopt(channel.writer, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0);
  const Thread reader([&] {
    static char part[128 * kKiB];
    while (read(channel.reader, part, sizeof part) > 0) nap(10 * kMillisecond);
  });
  const Leaker leaker;
  const std::size_t size = 4 * kMiB;
  CHECK(write(channel.writer, filled_block(size, 0), size) == size);
  channel.close_writer();
}

SCENARIO(resetting_sigsys_beside_system_calls) {
  std::atomic<bool> done = false;
  const Thread caller([&] {
    for (std::size_t turn = 0; !done; ++turn) {
      for (std::size_t i = turn * 7919 % 5000; i > 0; --i) continue;
      getppid();
    }
  });
  repeat_while_collecting([](std::size_t turn) {
    nap(static_cast<std::int64_t>(turn * 7919 % 500'000));
    for (int i = 0; i < 300; ++i) CHECK(signal(SIGSYS, SIG_DFL) == SIG_DFL);
  });
  done = true;
}

// Its arguments differ from those of a wait only in the upper half of the address.
SCENARIO(registering_buffers_is_not_taken_for_a_ring_wait) {
  constexpr long kAddress = 0x5'0000'1000;
  auto* buffer =
      static_cast<iovec*>(mmap(reinterpret_cast<void*>(kAddress), kPage, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
  CHECK(buffer != MAP_FAILED);
  *buffer = {buffer, kPage};
  const Ring ring(inline_call);
  repeat_while_collecting([&](std::size_t) {
    CHECK(inline_call(SYS_io_uring_register, {ring.file(), IORING_REGISTER_BUFFERS, kAddress, 1}) ==
          0);
    // On Linux 6.1 this is a wait, and one that is made inline may end with EINTR.
    long result = -EINTR;
    while (result == -EINTR) {
      result = inline_call(SYS_io_uring_register, {ring.file(), IORING_UNREGISTER_BUFFERS});
    }
    CHECK(result == 0);
  });
}
