// A server on Debian's liburing, which makes its system calls where no wrapper sees them.
#include <liburing.h>
#include <sys/socket.h>

#include "tests/preload/scenario.h"

namespace {

constexpr std::int64_t kWait = 20 * kMillisecond;

struct Uring : io_uring {
  explicit Uring(unsigned flags = 0) : io_uring() {
    CHECK(io_uring_queue_init(8, this, flags) == 0);
  }
  Uring(const Uring&) = delete;
  ~Uring() { io_uring_queue_exit(this); }

  io_uring_sqe* next_request() {
    io_uring_sqe* request = nullptr;
    AWAIT((request = io_uring_get_sqe(this)) != nullptr);
    return request;
  }
  io_uring_cqe take() {
    io_uring_cqe* completion = nullptr;
    CHECK(io_uring_wait_cqe(this, &completion) == 0);
    const io_uring_cqe result = *completion;
    io_uring_cqe_seen(this, completion);
    return result;
  }
};

// Only the kernel knows of a connection while it is idle.
struct Connection {
  Pipe sockets{SOCK_STREAM};
  char received[32 * kKiB];
};

void await_data(Uring& ring, Connection* connection) {
  io_uring_sqe* request = ring.next_request();
  io_uring_prep_recv(request, connection->sockets.reader, connection->received,
                     sizeof connection->received, MSG_WAITALL);
  io_uring_sqe_set_data(request, connection);
  CHECK(io_uring_submit(&ring) >= 0);
}

void serve_idle_connections(unsigned flags) {
  Uring ring(flags);
  int clients[32];
  for (int& client : clients) {
    auto* connection = new Connection;
    client = connection->sockets.writer;
    await_data(ring, connection);
  }
  leak_and_collect();
  repeat_while_collecting([&](std::size_t turn) {
    char data[sizeof(Connection::received)];
    fill(data, sizeof data, turn);
    CHECK(write(clients[turn % 32], data, sizeof data) == sizeof data);
    const io_uring_cqe done = ring.take();
    auto* connection = static_cast<Connection*>(io_uring_cqe_get_data(&done));
    CHECK(done.res == sizeof data && connection->sockets.writer == clients[turn % 32]);
    CHECK(intact(connection->received, sizeof data, turn));
    await_data(ring, connection);
    nap(kMillisecond);
  });
}

}  // namespace

SCENARIO(liburing_server_with_idle_connections) { serve_idle_connections(0); }

SCENARIO(liburing_server_with_a_polling_thread) { serve_idle_connections(IORING_SETUP_SQPOLL); }

SCENARIO(liburing_waits_keep_time) {
  Uring ring;
  __kernel_timespec time{0, kWait};
  io_uring_cqe* completion = nullptr;
  repeat_while_collecting([&](std::size_t) {
    std::int64_t start = now();
    CHECK(io_uring_wait_cqe_timeout(&ring, &completion, &time) == -ETIME);
    CHECK(now() - start >= kWait);

    start = now();
    io_uring_prep_timeout(ring.next_request(), &time, 0, 0);
    CHECK(io_uring_submit(&ring) == 1 && ring.take().res == -ETIME && now() - start >= kWait);

    const Pipe channel(SOCK_STREAM);
    const Thread writer([&] { nap(kWait), CHECK(write(channel.writer, "x", 1) == 1); });
    char byte = 0;
    io_uring_prep_nop(ring.next_request());
    io_uring_prep_read(ring.next_request(), channel.reader, &byte, 1, 0);
    CHECK(io_uring_submit_and_wait(&ring, 2) == 2 && io_uring_cq_ready(&ring) == 2);
    io_uring_cq_advance(&ring, 2);
  });
}

SCENARIO(the_programs_signals_interrupt_liburing_waits) {
  Uring ring;
  static std::atomic<int> handled;
  for (const int signal : {SIGUSR1, SIGRTMIN}) {
    handle(signal, [](int, siginfo_t*, void*) { ++handled; });
    block_signal(signal);
  }
  sigset_t none;
  sigemptyset(&none);
  repeat_while_collecting([&](std::size_t turn) {
    const int before = handled;
    const Thread sender([turn, waiter = pthread_self()] {
      nap(2 * kMillisecond);
      CHECK(pthread_kill(waiter, turn % 2 == 0 ? SIGUSR1 : SIGRTMIN) == 0);
    });
    io_uring_cqe* completion = nullptr;
    CHECK(io_uring_wait_cqes(&ring, &completion, 1, nullptr, &none) == -EINTR);
    CHECK(handled == before + 1);
  });
}
