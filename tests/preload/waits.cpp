// A stop of the program is invisible to a thread that waits.
#include <linux/futex.h>
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <termios.h>
#include <threads.h>

#include <ctime>
#include <cwchar>
#include <future>
#include <initializer_list>
#include <semaphore>

#include "tests/preload/scenario.h"

// It needs timespec, and does not include it.
#include <linux/errqueue.h>

// What _FORTIFY_SOURCE turns poll into, and so what most of Debian's programs call.
extern "C" int __poll_chk(pollfd* files, nfds_t count, int timeout, size_t files_size);
extern "C" int __ppoll_chk(pollfd*, nfds_t, const timespec*, const sigset_t*, size_t);
extern "C" ssize_t __read_chk(int, void*, size_t, size_t);
extern "C" ssize_t __recv_chk(int, void*, size_t, size_t, int);
// Other names for the same functions.
extern "C" decltype(poll) __poll;
extern "C" decltype(select) __select;
extern "C" decltype(nanosleep) __nanosleep;
extern "C" decltype(read) __read;

namespace {

struct Wait {
  const char* name;
  bool (*ends_as_it_should)();
};
#define WAIT(...)                            \
  Wait {                                     \
#__VA_ARGS__, [] { return __VA_ARGS__; } \
  }

// Runs `body` on a thread for each wait, while this thread collects.
template <class Body, class Meanwhile>
void for_all_at_once(const Wait* first, const Wait* last, Body body, Meanwhile meanwhile) {
  if (first == last) return meanwhile();
  const Thread thread([=] { body(*first); });
  for_all_at_once(first + 1, last, body, meanwhile);
}

constexpr int kTimeoutMs = 100;
constexpr timespec kTimeout{0, kTimeoutMs* kMillisecond};
constexpr std::chrono::milliseconds kDuration{kTimeoutMs};

// Each wait is repeated until one has had cycles run through it. A wait that starts afresh after
// each stop never ends, because the stops go on.
void expect_exact_timeouts(std::initializer_list<Wait> waits, std::int64_t granularity = 0) {
  std::atomic<std::size_t> finished = 0;
  const auto time = [&](const Wait& wait) {
    for (bool disturbed = false; !disturbed;) {
      const std::uint64_t cycles = stats().confirmed_cycles;
      const std::int64_t start = now();
      if (!wait.ends_as_it_should()) fail(wait.name, 0, "did not time out");
      const std::int64_t took = now() - start;
      if (took < kTimeout.tv_nsec - granularity) fail(wait.name, 0, "was cut short");
      if (took > 30 * kTimeout.tv_nsec) fail(wait.name, 0, "was stretched");
      disturbed = !on_gleaner() || stats().confirmed_cycles >= cycles + 2;
    }
    ++finished;
  };
  for_all_at_once(waits.begin(), waits.end(), time,
                  [&] { AWAIT(leak_and_collect(), finished == waits.size()); });
}

timespec deadline(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  time.tv_nsec += kTimeout.tv_nsec;
  return {time.tv_sec + time.tv_nsec / 1'000'000'000, time.tv_nsec % 1'000'000'000};
}

// Lends a temporary to a call that wants a pointer.
template <class T>
T* at(T&& value) {
  return &value;
}

timeval timeout_in_micros() { return {0, kTimeoutMs * 1000L}; }
bool failed_with(int error, long result) { return result == -1 && errno == error; }

sem_t* empty_semaphore() {
  auto* semaphore = new sem_t;
  sem_init(semaphore, 0, 0);
  return semaphore;
}

int wait_for_condition() {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
  pthread_mutex_lock(&mutex);
  return pthread_cond_timedwait(&condition, &mutex, at(deadline(CLOCK_REALTIME)));
}

constexpr std::int64_t kKernelTick = 10 * kMillisecond;  // Sockets count their time in these.

int timed(int socket, int option) {
  CHECK(setsockopt(socket, SOL_SOCKET, option, at(timeout_in_micros()), sizeof(timeval)) == 0);
  return socket;
}

int silent_socket() { return timed((new Pipe(SOCK_STREAM))->reader, SO_RCVTIMEO); }

int full_socket() {
  const int socket = (new Pipe(SOCK_STREAM))->writer;
  static const char filler[kPage] = {};
  while (send(socket, filler, sizeof filler, MSG_DONTWAIT) > 0) continue;
  return timed(socket, SO_SNDTIMEO);
}

FILE* unbuffered_stream(int socket) {
  FILE* stream = fdopen(socket, "w");
  CHECK(setvbuf(stream, nullptr, _IONBF, 0) == 0);
  return stream;
}

int listener() {
  const int server = socket(AF_UNIX, SOCK_STREAM, 0);
  const sockaddr unnamed{AF_UNIX, {}};  // The kernel picks an unused abstract name.
  CHECK(bind(server, &unnamed, sizeof(sa_family_t)) == 0 && listen(server, 0) == 0);
  return timed(server, SO_RCVTIMEO);
}

int connect_to_full_backlog() {
  sockaddr_un name{};
  socklen_t length = sizeof name;
  auto* address = reinterpret_cast<sockaddr*>(&name);
  CHECK(getsockname(listener(), address, &length) == 0);
  CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), address, length) == 0);
  return connect(timed(socket(AF_UNIX, SOCK_STREAM, 0), SO_SNDTIMEO), address, length);
}

ssize_t receive_message(int socket) {
  char byte = 0;
  iovec part{&byte, 1};
  msghdr message{};
  message.msg_iov = &part;
  message.msg_iovlen = 1;
  return recvmsg(socket, &message, 0);
}

sigset_t no_signals() {
  sigset_t set;
  sigemptyset(&set);
  return set;
}

int wait_for_semaphore_set() {
  const int set = semget(IPC_PRIVATE, 1, 0600);
  const int result = semtimedop(set, at(sembuf{0, -1, 0}), 1, &kTimeout);
  const int error = errno;
  CHECK(semctl(set, 0, IPC_RMID) == 0);
  return errno = error, result;
}

long select_with_a_full_mask() {
  const std::uint64_t all = ~std::uint64_t{0};
  const std::array<const void*, 2> mask{&all, reinterpret_cast<void*>(sizeof all)};
  return syscall(SYS_pselect6, 0, nullptr, nullptr, nullptr, at(timespec(kTimeout)), &mask);
}

// As if another process had set the timeout.
FILE* stream_on_inherited_socket() {
  const int socket = (new Pipe(SOCK_STREAM))->reader;
  const timeval limit = timeout_in_micros();
  CHECK(inline_call(SYS_setsockopt, {socket, SOL_SOCKET, SO_RCVTIMEO,
                                     reinterpret_cast<long>(&limit), sizeof limit}) == 0);
  return fdopen(socket, "r");
}

int file_of(const char* data, std::size_t size) {
  const int file = temporary_file();
  CHECK(pwrite(file, data, size, 0) == static_cast<ssize_t>(size));
  return file;
}

// A read of `line` waits for four bytes.
struct Terminal {
  Terminal() : master(posix_openpt(O_RDWR | O_NOCTTY)) {
    CHECK(unlockpt(master) == 0);
    line = open(ptsname(master), O_RDWR | O_NOCTTY);
    termios settings{};
    CHECK(tcgetattr(line, &settings) == 0);
    cfmakeraw(&settings);
    settings.c_cc[VMIN] = 4;
    CHECK(tcsetattr(line, TCSANOW, &settings) == 0);
  }
  int master;
  int line = -1;
};

// Two sockets on the loopback interface.
struct Connection {
  explicit Connection(int type) : near(socket(AF_INET, type, 0)), far(socket(AF_INET, type, 0)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    CHECK(setsockopt(near, SOL_SOCKET, SO_SNDBUF, at(64 * 1024), sizeof(int)) == 0);
    CHECK(bind(far, name, size) == 0 && (type != SOCK_STREAM || listen(far, 1) == 0));
    CHECK(getsockname(far, name, &size) == 0 && connect(near, name, size) == 0);
    if (type == SOCK_STREAM) {
      far = accept(far, nullptr, nullptr);
    } else {
      CHECK(getsockname(near, name, &size) == 0 && connect(far, name, size) == 0);
    }
  }
  void reset() const {
    CHECK(setsockopt(far, SOL_SOCKET, SO_LINGER, at(linger{1, 0}), sizeof(linger)) == 0);
    close(far);
  }
  int near;
  int far;
};

// With room for the control data of one descriptor, or of one notification.
struct Message : msghdr {
  Message(void* data, std::size_t size) : msghdr{}, part{data, size} {
    msg_iov = &part, msg_iovlen = 1;
    msg_control = control, msg_controllen = sizeof control;
  }
  template <class T>
  T& attached() {
    CHECK(msg_controllen > 0);
    return *reinterpret_cast<T*>(CMSG_DATA(CMSG_FIRSTHDR(this)));
  }
  iovec part;
  alignas(cmsghdr) char control[64] = {};
};

// The peer dawdles, so that the call has moved some bytes and is asleep when the stops arrive.
void expect_whole_transfer(const Pipe& channel, ssize_t (*transmit)(int, char*, std::size_t)) {
  const std::size_t size = 3 * kMiB;
  char* data = filled_block(size, 7);
  const Thread sender([&] { CHECK(transmit(channel.writer, data, size) == size); });
  char* received = filled_block(size, 0);
  for (std::size_t done = 0, next_pause = 0; done < size;) {
    const ssize_t length = read(channel.reader, received + done, size - done);
    CHECK(length > 0);
    done += length;
    if (done > next_pause) leak_and_collect(), next_pause += 2 * kMiB;
  }
  CHECK(intact(received, size, 7));
}

}  // namespace

SCENARIO(sleeps_keep_time) {
  expect_exact_timeouts({
      WAIT(usleep(kTimeoutMs * 1000) == 0),
      WAIT(nanosleep(&kTimeout, nullptr) == 0),
      WAIT(thrd_sleep(&kTimeout, nullptr) == 0),
      WAIT(clock_nanosleep(CLOCK_MONOTONIC, 0, &kTimeout, nullptr) == 0),
      WAIT(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, at(deadline(CLOCK_REALTIME)), nullptr) ==
           0),
      WAIT(failed_with(ETIMEDOUT, sem_timedwait(empty_semaphore(), at(deadline(CLOCK_REALTIME))))),
      WAIT(failed_with(ETIMEDOUT, sem_clockwait(empty_semaphore(), CLOCK_MONOTONIC,
                                                at(deadline(CLOCK_MONOTONIC))))),
      WAIT(failed_with(EAGAIN, sigtimedwait(at(signal_set(SIGUSR1)), nullptr, &kTimeout))),
      WAIT(wait_for_condition() == ETIMEDOUT),
      WAIT(__nanosleep(&kTimeout, nullptr) == 0),
      WAIT(failed_with(EAGAIN, wait_for_semaphore_set())),
      WAIT((std::this_thread::sleep_for(kDuration), true)),
      WAIT(std::promise<int>().get_future().wait_for(kDuration) == std::future_status::timeout),
      WAIT(!std::binary_semaphore(0).try_acquire_for(kDuration)),
  });
}

SCENARIO(polls_keep_time) {
  expect_exact_timeouts({
      WAIT(poll(nullptr, 0, kTimeoutMs) == 0),
      WAIT(__poll_chk(nullptr, 0, kTimeoutMs, 0) == 0),
      WAIT(__ppoll_chk(nullptr, 0, &kTimeout, nullptr, 0) == 0),
      WAIT(__poll(nullptr, 0, kTimeoutMs) == 0),
      WAIT(__select(0, nullptr, nullptr, nullptr, at(timeout_in_micros())) == 0),
      WAIT(ppoll(nullptr, 0, &kTimeout, at(no_signals())) == 0),
      WAIT(select(0, nullptr, nullptr, nullptr, at(timeout_in_micros())) == 0),
      WAIT(pselect(0, nullptr, nullptr, nullptr, &kTimeout, at(no_signals())) == 0),
      WAIT(epoll_wait(epoll_create1(0), at(epoll_event{}), 1, kTimeoutMs) == 0),
      WAIT(epoll_pwait(epoll_create1(0), at(epoll_event{}), 1, kTimeoutMs, at(no_signals())) == 0),
      WAIT(epoll_pwait2(epoll_create1(0), at(epoll_event{}), 1, &kTimeout, nullptr) == 0),
  });
}

SCENARIO(waits_that_began_before_the_first_stop_keep_time) {
  constexpr int kLongMs = 500;
  constexpr Wait kWaits[] = {
      WAIT(poll(nullptr, 0, kLongMs) == 0),
      WAIT(epoll_wait(epoll_create1(0), at(epoll_event{}), 1, kLongMs) == 0),
      WAIT(ppoll(nullptr, 0, at(timespec{0, kLongMs * kMillisecond}), nullptr) == 0),
      WAIT(select(0, nullptr, nullptr, nullptr, at(timeval{0, kLongMs * 1000L})) == 0),
  };
  std::atomic<std::size_t> begun = 0;
  const auto time = [&](const Wait& wait) {
    nap((&wait - kWaits) * kMillisecond);
    ++begun;
    const std::int64_t start = now();
    if (!wait.ends_as_it_should()) fail(wait.name, 0, "did not time out");
    if (now() - start < kLongMs * kMillisecond) fail(wait.name, 0, "was cut short");
  };
  for_all_at_once(std::begin(kWaits), std::end(kWaits), time, [&] {
    AWAIT(begun == std::size(kWaits));
    nap(2 * kKernelTick);
    leak_and_collect();
  });
}

SCENARIO(socket_timeouts_keep_time) {
  expect_exact_timeouts(
      {
          WAIT(failed_with(EAGAIN, recv(silent_socket(), at('x'), 1, 0))),
          WAIT(failed_with(EAGAIN, read(silent_socket(), at('x'), 1))),
          WAIT(failed_with(EAGAIN, __read(silent_socket(), at('x'), 1))),
          WAIT(failed_with(EAGAIN, __read_chk(silent_socket(), at('x'), 1, 1))),
          WAIT(failed_with(EAGAIN, __recv_chk(silent_socket(), at('x'), 1, 1, 0))),
          WAIT(failed_with(EAGAIN, preadv2(silent_socket(), at(iovec{at('x'), 1}), 1, -1, 0))),
          WAIT(failed_with(EAGAIN, pwritev64v2(full_socket(), at(iovec{at('x'), 1}), 1, -1, 0))),
          WAIT(failed_with(EAGAIN, splice(silent_socket(), nullptr, Pipe().writer, nullptr, 1, 0))),
          WAIT(failed_with(EAGAIN, recvmmsg(silent_socket(), at(mmsghdr{}), 1, 0, nullptr))),
          WAIT(failed_with(EAGAIN, syscall(SYS_recvmmsg, silent_socket(), at(mmsghdr{}), 1, 0, 0))),
          WAIT(failed_with(EAGAIN, receive_message(silent_socket()))),
          WAIT(failed_with(EAGAIN, send(full_socket(), "x", 1, 0))),
          WAIT(failed_with(EAGAIN, write(full_socket(), "x", 1))),
          WAIT(failed_with(EAGAIN, accept(listener(), nullptr, nullptr))),
          WAIT(failed_with(EAGAIN, connect_to_full_backlog())),
      },
      kKernelTick);
}

// These reach the kernel from inside glibc, past any wrapper of read or write.
SCENARIO(stream_timeouts_keep_time) {
  expect_exact_timeouts(
      {
          WAIT(fread(at('x'), 1, 1, fdopen(silent_socket(), "r")) == 0 && errno == EAGAIN),
          WAIT(fgets(new char[8], 8, fdopen(silent_socket(), "r")) == nullptr && errno == EAGAIN),
          WAIT(fgetwc(fdopen(silent_socket(), "r")) == WEOF && errno == EAGAIN),
          WAIT(dprintf(full_socket(), "x") < 0 && errno == EAGAIN),
          WAIT(fwrite("x", 1, 1, unbuffered_stream(full_socket())) == 0 && errno == EAGAIN),
      },
      kKernelTick);
}

SCENARIO(inherited_socket_timeouts_keep_time) {
  expect_exact_timeouts({WAIT(fgetc(stream_on_inherited_socket()) == EOF && errno == EAGAIN)},
                        kKernelTick);
}

SCENARIO(waits_through_syscall_keep_time) {
  expect_exact_timeouts({
      WAIT(syscall(SYS_nanosleep, &kTimeout, nullptr) == 0),
      WAIT(syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &kTimeout, nullptr) == 0),
      WAIT(syscall(SYS_ppoll, nullptr, 0, at(timespec(kTimeout)), nullptr, 8) == 0),
      WAIT(syscall(SYS_ppoll, nullptr, 0, &kTimeout, nullptr, 8) == 0),  // It is read-only.
      WAIT(select_with_a_full_mask() == 0),
#ifdef __x86_64__
      WAIT(syscall(SYS_poll, nullptr, 0, kTimeoutMs) == 0),
      WAIT(syscall(SYS_select, 0, nullptr, nullptr, nullptr, at(timeout_in_micros())) == 0),
      WAIT(syscall(SYS_epoll_wait, epoll_create1(0), at(epoll_event{}), 1, kTimeoutMs) == 0),
#endif
      WAIT(syscall(SYS_epoll_pwait, epoll_create1(0), at(epoll_event{}), 1, kTimeoutMs, nullptr,
                   8) == 0),
      WAIT(failed_with(ETIMEDOUT, syscall(SYS_futex, at(0), FUTEX_WAIT_PRIVATE, 0, &kTimeout))),
      WAIT(failed_with(
          EAGAIN, syscall(SYS_rt_sigtimedwait, at(signal_set(SIGUSR1)), nullptr, &kTimeout, 8))),
  });
}

SCENARIO(only_the_programs_signals_interrupt_waits) {
  static const std::initializer_list<Wait> waits = {
      WAIT(failed_with(EINTR, pause())),
      WAIT(sleep(1000) > 900),
      WAIT(failed_with(EINTR, nanosleep(at(timespec{1000, 0}), nullptr))),
      WAIT(failed_with(EINTR, sigsuspend(at(no_signals())))),
      WAIT(failed_with(EINTR, sigwaitinfo(at(signal_set(SIGUSR2)), nullptr))),
      WAIT(failed_with(EINTR, poll(nullptr, 0, -1))),
      WAIT(failed_with(EINTR, select(0, nullptr, nullptr, nullptr, nullptr))),
      WAIT(failed_with(EINTR, epoll_wait(epoll_create1(0), at(epoll_event{}), 1, -1))),
      WAIT(failed_with(EINTR, sem_wait(empty_semaphore()))),
      WAIT(failed_with(EINTR, read(Pipe().reader, at('x'), 1))),
#ifdef __x86_64__
      WAIT(failed_with(EINTR, syscall(SYS_pause))),
#endif
  };
  static thread_local volatile bool signalled = false;
  handle(SIGUSR1, [](int, siginfo_t*, void*) { signalled = true; });
  std::atomic<pid_t> threads[16] = {};
  const auto wait_for_ever = [&](const Wait& wait) {
    threads[&wait - waits.begin()] = gettid();
    if (!wait.ends_as_it_should() || !signalled) fail(wait.name, 0, "woke without cause");
  };
  // One signal each, at any phase of a cycle: if it is swallowed the thread never ends.
  for_all_at_once(waits.begin(), waits.end(), wait_for_ever, [&] {
    for (std::size_t i = 0; i < waits.size(); ++i) await_asleep(threads[i]);
    leak_and_collect();
    leak_and_collect();
    for (std::size_t i = 0; i < waits.size(); ++i) {
      CHECK(tgkill(getpid(), threads[i], SIGUSR1) == 0);
      nap(kMillisecond);
    }
  });
}

SCENARIO(large_writes_complete_whole) {
  expect_whole_transfer(
      Pipe(), [](int file, char* data, std::size_t size) { return write(file, data, size); });
  expect_whole_transfer(Pipe(SOCK_STREAM), [](int file, char* data, std::size_t size) {
    return send(file, data, size, 0);
  });
  expect_whole_transfer(Pipe(SOCK_STREAM), [](int file, char* data, std::size_t size) {
    const iovec parts[] = {{data, 1000}, {data + 1000, size - 1000}};
    return writev(file, parts, 2);
  });
  expect_whole_transfer(Pipe(), [](int file, char* data, std::size_t size) {
    return pwritev2(file, at(iovec{data, size}), 1, -1, 0);
  });
  expect_whole_transfer(Pipe(SOCK_STREAM), [](int file, char* data, std::size_t size) {
    return syscall(SYS_sendfile, file, file_of(data, size), nullptr, size);
  });
  expect_whole_transfer(Pipe(SOCK_STREAM), [](int file, char* data, std::size_t size) {
    iovec parts[] = {{data, size - 1000}, {data + size - 1000, 1000}};
    mmsghdr messages[2] = {};
    for (int i = 0; i < 2; ++i)
      messages[i].msg_hdr.msg_iov = parts + i, messages[i].msg_hdr.msg_iovlen = 1;
    CHECK(sendmmsg(file, messages, 2, 0) == 2);
    return ssize_t{messages[0].msg_len + messages[1].msg_len};
  });
}

SCENARIO(recv_waitall_completes_whole) {
  const Pipe channel(SOCK_STREAM);
  const std::size_t part = 64 * kKiB;
  const Thread receiver([&] {
    char* data = filled_block(3 * part, 0);
    CHECK(recv(channel.reader, data, 3 * part, MSG_WAITALL) == 3 * part);
    for (std::size_t i = 0; i < 3; ++i) CHECK(intact(data + i * part, part, i + 1));
  });
  for (std::size_t i = 0; i < 3; ++i) {
    leak_and_collect();
    CHECK(write(channel.writer, filled_block(part, i + 1), part) == part);
  }
}

// Only TCP waits for all that is peeked at.
SCENARIO(peek_waits_for_all) {
  const Connection connection(SOCK_STREAM);
  const Thread receiver([&] {
    char data[7] = {};
    CHECK(recv(connection.near, data, 6, MSG_PEEK | MSG_WAITALL) == 6);
    CHECK(strcmp(data, "abcdef") == 0);
  });
  for (const char* part : {"ab", "cd", "ef"}) {
    leak_and_collect();
    CHECK(write(connection.far, part, 2) == 2);
  }
}

// A read that is given descriptors ends there, however much more it wants.
SCENARIO(descriptors_arrive_in_the_middle_of_a_read) {
  const Pipe channel(SOCK_STREAM);
  std::atomic<pid_t> sleeper = 0;
  CHECK(write(channel.writer, "ab", 2) == 2);
  const Thread receiver([&] {
    Message message(new char[8], 8);
    sleeper = gettid();
    CHECK(recvmsg(channel.reader, &message, MSG_WAITALL) == 3);
    CHECK(close(message.attached<int>()) == 0);
  });
  await_asleep(sleeper);
  leak_and_collect();
  Message message(at('c'), 1);
  *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  message.attached<int>() = STDIN_FILENO;
  message.msg_controllen = CMSG_SPACE(sizeof(int));
  CHECK(sendmsg(channel.writer, &message, 0) == 1);
}

// The kernel returns what it has moved, and keeps the error for the next call.
SCENARIO(error_in_the_middle_of_a_transfer_is_kept) {
  const Connection reading(SOCK_STREAM);
  const Connection writing(SOCK_STREAM);
  const Connection batch(SOCK_DGRAM);
  CHECK(write(reading.far, "ab", 2) == 2 && write(batch.far, "a", 1) == 1 && close(batch.far) == 0);
  std::atomic<pid_t> sleepers[3] = {};
  const Thread reader([&] {
    sleepers[0] = gettid();
    CHECK(recv(reading.near, new char[8], 8, MSG_WAITALL) == 2);
    CHECK(failed_with(ECONNRESET, read(reading.near, at('x'), 1)));
  });
  const Thread writer([&] {
    void* data = map_pages(16 * kMiB);
    sleepers[1] = gettid();
    CHECK(write(writing.near, data, 16 * kMiB) > 0);
    CHECK(failed_with(ECONNRESET, write(writing.near, data, 1)));
  });
  const Thread batcher([&] {
    mmsghdr messages[2] = {};
    sleepers[2] = gettid();
    CHECK(recvmmsg(batch.near, messages, 2, 0, nullptr) == 1);
    CHECK(failed_with(ECONNREFUSED, recvmmsg(batch.near, messages, 2, MSG_DONTWAIT, nullptr)));
  });
  for (const auto& sleeper : sleepers) await_asleep(sleeper);
  leak_and_collect();
  for (const auto& sleeper : sleepers) await_asleep(sleeper);
  reading.reset(), writing.reset();
  CHECK(write(batch.near, "b", 1) == 1);
}

// The program counts its calls to know which buffers the kernel has finished with.
SCENARIO(zero_copy_send_is_counted_once) {
  constexpr ssize_t kSize = 2 * kMiB;
  const Connection connection(SOCK_STREAM);
  CHECK(setsockopt(connection.near, SOL_SOCKET, SO_ZEROCOPY, at(1), sizeof(int)) == 0);
  char* data = static_cast<char*>(map_pages(2 * kSize));
  {
    std::atomic<pid_t> sleeper = 0;
    const Thread sender([&] {
      sleeper = gettid();
      CHECK(send(connection.near, data, kSize, MSG_ZEROCOPY) == kSize);
    });
    await_asleep(sleeper);
    leak_and_collect();
    CHECK(recv(connection.far, data + kSize, kSize, MSG_WAITALL) == kSize);
  }
  for (int timeout = kPatience / kMillisecond;
       poll(at(pollfd{connection.near, 0, 0}), 1, timeout) == 1; timeout = 50) {
    Message notice(nullptr, 0);
    CHECK(recvmsg(connection.near, &notice, MSG_ERRQUEUE) == 0);
    CHECK(notice.attached<sock_extended_err>().ee_data == 0);  // The last call that it covers.
  }
}

SCENARIO(read_waits_for_the_low_water_mark) {
  const Pipe channel(SOCK_STREAM);
  CHECK(setsockopt(channel.reader, SOL_SOCKET, SO_RCVLOWAT, at(4), sizeof(int)) == 0);
  const Terminal terminal;
  const Thread receiver([&] { CHECK(read(channel.reader, new char[64], 64) == 4); });
  const Thread listener([&] { CHECK(read(terminal.line, new char[64], 64) == 4); });
  for (int i = 0; i < 2; ++i) {
    leak_and_collect();
    CHECK(write(channel.writer, "xx", 2) == 2 && write(terminal.master, "xx", 2) == 2);
  }
  // The other end has no such mark.
  repeat_while_collecting([&](std::size_t) {
    CHECK(write(terminal.line, "x", 1) == 1 && read(terminal.master, at(0), sizeof(int)) == 1);
    CHECK(tcsendbreak(terminal.line, 0) == 0);
  });
}

// These never block, but look for a signal after each page.
SCENARIO(long_copies_complete_whole) {
  constexpr ssize_t kSize = 4 * kMiB;
  char* data = static_cast<char*>(map_pages(kSize));
  const int source = file_of(data, kSize);
  const int target = temporary_file();
  const int random = open("/dev/urandom", O_RDONLY);
  repeat_while_collecting([&](std::size_t) {
    CHECK(read(random, data, kSize) == kSize);
    const int memory = memfd_create("", 0);
    CHECK(posix_fallocate(memory, 0, kMiB) == 0 && close(memory) == 0);
    CHECK(syscall(SYS_getrandom, data, kSize, 0) == kSize);
    CHECK(copy_file_range(source, at(off64_t{0}), target, at(off64_t{0}), kSize, 0) == kSize);
  });
  // This one is short of its own accord, and to go on with it would block.
  const Pipe channel;
  repeat_while_collecting([&](std::size_t) {
    const ssize_t sent = sendfile(channel.writer, source, at(off_t{0}), kSize);
    CHECK(sent > 0 && splice(channel.reader, nullptr, target, at(off64_t{0}), kSize, 0) == sent);
  });
}

SCENARIO(errno_survives_stops_and_free) {
  volatile int& error = errno;
  repeat_while_collecting([&](std::size_t turn) {
    char* block = filled_block(std::size_t{16} << turn % 18, turn);
    error = EDOM;
    for (std::size_t i = 0; i < 2000; ++i) {
      block[i % 16] = 1;  // Under the mprotect barrier this faults.
      CHECK(error == EDOM);
    }
    free(block);
    CHECK(error == EDOM);
  });
}
