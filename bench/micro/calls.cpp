// System calls that gleaner wraps, each in a form that returns at once.
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <vector>

#include "bench/micro/micro.h"

namespace bench {
namespace {

constexpr std::size_t kBytes = 64;

struct Fixture {
  Fixture() {
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0) std::abort();
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
  }
  Fixture(const Fixture&) = delete;
  ~Fixture() {
    for (const int descriptor : {zero, epoll, sockets[0], sockets[1]}) close(descriptor);
  }

  int zero = open("/dev/zero", O_RDWR);
  int epoll = epoll_create1(0);
  int sockets[2]{};
  sigset_t signals{};
  std::vector<char> buffer = std::vector<char>(kBytes);  // In the heap, under the barrier.
};

// `Call` says whether it gave the expected result.
template <bool (*Call)(Fixture&)>
void timed(State& state) {
  Fixture fixture;
  repeat(state, [&] {
    if (!Call(fixture)) std::abort();
  });
}

bool call_read(Fixture& with) { return read(with.zero, with.buffer.data(), kBytes) == kBytes; }
bool call_write(Fixture& with) { return write(with.zero, with.buffer.data(), kBytes) == kBytes; }

bool call_send_recv(Fixture& with) {
  return send(with.sockets[0], with.buffer.data(), kBytes, 0) == kBytes &&
         recv(with.sockets[1], with.buffer.data(), kBytes, 0) == kBytes;
}

// A timeout that is never reached, so that the wrapper has a deadline to keep.
bool call_poll(Fixture& with) {
  pollfd wanted{with.zero, POLLIN, 0};
  return poll(&wanted, 1, 1000) == 1;
}

bool call_select(Fixture& with) {
  fd_set wanted{};
  FD_SET(with.zero, &wanted);
  timeval timeout{1, 0};
  return select(with.zero + 1, &wanted, nullptr, nullptr, &timeout) == 1;
}

void call_epoll_wait(State& state) {
  const Fixture with;
  epoll_event event{EPOLLOUT, {}};
  if (epoll_ctl(with.epoll, EPOLL_CTL_ADD, with.sockets[0], &event) != 0) std::abort();
  repeat(state, [&] {
    if (epoll_wait(with.epoll, &event, 1, 1000) != 1) std::abort();
  });
}

bool call_sigtimedwait(Fixture& with) {
  const timespec no_time{};
  return sigtimedwait(&with.signals, nullptr, &no_time) == -1;
}

bool call_sigprocmask(Fixture& with) { return sigprocmask(SIG_BLOCK, &with.signals, nullptr) == 0; }

bool call_sigaction(Fixture&) {
  const struct sigaction by_default {};
  return sigaction(SIGUSR2, &by_default, nullptr) == 0;
}

bool call_mmap(Fixture&) {
  void* page = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return page != MAP_FAILED && munmap(page, kPage) == 0;
}

[[maybe_unused]] const bool kAdded = add_workloads({
    {"call-read", timed<call_read>, 1'000'000},
    {"call-write", timed<call_write>, 1'000'000},
    {"call-send-recv", timed<call_send_recv>, 200'000},
    {"call-poll", timed<call_poll>, 1'000'000},
    {"call-select", timed<call_select>, 500'000},
    {"call-epoll_wait", call_epoll_wait, 1'000'000},
    {"call-sigtimedwait", timed<call_sigtimedwait>, 1'000'000},
    {"call-sigprocmask", timed<call_sigprocmask>, 1'000'000},
    {"call-sigaction", timed<call_sigaction>, 1'000'000},
    {"call-mmap-munmap", timed<call_mmap>, 200'000},
});

}  // namespace
}  // namespace bench
