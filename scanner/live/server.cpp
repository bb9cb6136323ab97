#include "scanner/live/server.h"

#include <poll.h>

#include <utility>

#include "lib/os/thread.h"
#include "scanner/extra_threads.h"
#include "scanner/live/access.h"
#include "scanner/live/requests.h"

namespace gleaner::live {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kBacklog = 64;
constexpr Nanos kRestAfterFailure = 100 * kMillisecond;

// Orders from the collector.
struct Orders {
  enum : std::uint32_t { kNone, kWork, kWorking, kLeave };
  os::Futex state{kNone};
  long (*work)() = nullptr;
  long result = 0;
  std::array<int, 2> bell{};  // A pair of sockets: the server polls the first.
};

constinit const Config* settings = nullptr;
constinit os::BareThread thread;
constinit os::File listener;
constinit Orders orders;
constinit bool abandoned = false;  // It did not take an order in time, and takes no more.

bool open_listener() {
  listener = os::File(os::call(SYS_socket, AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0));
  if (!listener.is_open()) return false;
  const int no = 0;
  os::call(SYS_setsockopt, listener.number(), SOL_SOCKET, kPassRights, &no, sizeof no);
  Text name;
  name << kSocketPrefix << static_cast<std::uint64_t>(os::process_id()) << '/';
  const SocketAddress address(name.digits(os::now(), 16).view());
  return os::call(SYS_bind, listener.number(), &address.where, address.size) == 0 &&
         os::call(SYS_listen, listener.number(), kBacklog) == 0;
}

os::File accept_client() {
  return os::File(os::call(SYS_accept4, listener.number(), nullptr, nullptr, kSocketFlags));
}

long receive(os::File socket, void* into, std::size_t size) {
  return os::call(SYS_recvfrom, socket.number(), into, size, MSG_DONTWAIT, nullptr, nullptr);
}

// A sandbox may allow a socket and yet refuse its use. Better no channel than one that is deaf.
bool can_serve() {
  for (const long number : {SYS_ppoll, SYS_getsockopt, SYS_recvfrom, SYS_sendmsg}) {
    if (os::forbidden_calls.has(number)) return false;
  }
  os::File early = accept_client();
  const bool accepts = early.is_open() || early.number() == -EAGAIN;
  early.close();  // It will try again.
  return accepts;
}

bool ring_bell() {
  return os::call(SYS_sendto, orders.bell[1], "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0) == 1;
}

class Server {
 public:
  void run() {
    while (orders.state != Orders::kLeave) {
      if (!await_something() || !admit()) {
        os::wait_while(orders.state, Orders::kNone, kRestAfterFailure);
      }
      for (os::File& client : silent_) serve(client);
      follow_order();
    }
  }

 private:
  bool await_something() {
    std::array<pollfd, 2 + kMostSilent> watched{};
    std::size_t count = 0;
    const auto watch = [&](os::File file) {
      if (file.is_open()) watched[count++] = {static_cast<int>(file.number()), POLLIN, 0};
    };
    watch(os::File(orders.bell[0]));
    watch(listener);
    for (const os::File client : silent_) watch(client);
    return os::call(SYS_ppoll, watched.data(), count, nullptr, nullptr, 0) > 0;
  }

  // Returns false if trying again at once would fail again.
  bool admit() {
    os::File client = accept_client();
    if (!client.is_open()) return client.number() == -EAGAIN;
    if (!may_be_served(client)) {
      turn_away(client, Status::kRefused);
      return true;
    }
    serve(client);
    if (!client.is_open()) return true;
    const os::File oldest = std::exchange(silent_[admitted_++ % kMostSilent], client);
    if (oldest.is_open()) turn_away(oldest, Status::kBusy);
    return true;
  }

  // Leaves it open only if it has not spoken yet.
  static void serve(os::File& client) {
    if (!client.is_open()) return;
    Request request;
    const long size = receive(client, &request, sizeof request);
    if (size == -EAGAIN) return;
    const os::File connection = std::exchange(client, {});
    if (size != sizeof request) return turn_away(connection, Status::kNotUnderstood);
    answer(*settings, connection, request);
  }

  static void follow_order() {
    char ring = 0;
    receive(os::File(orders.bell[0]), &ring, sizeof ring);
    std::uint32_t expected = Orders::kWork;
    if (!orders.state.compare_exchange_strong(expected, Orders::kWorking)) return;
    orders.result = orders.work();
    // Clients are told which user last called listen, and trust only the process's.
    os::call(SYS_listen, listener.number(), kBacklog);
    orders.state = Orders::kNone;
    os::wake(orders.state);
  }

  static constexpr std::size_t kMostSilent = 8;
  std::array<os::File, kMostSilent> silent_{};
  std::size_t admitted_ = 0;
};

void run_server() {
  os::name_this_thread(kServerThreadName.data());
  Server().run();
  orders.state = Orders::kNone;
  os::wake(orders.state);
}

// Before Linux 6.16 a client can send a descriptor whose closing blocks. Hence the limit, which
// counts waits, so that time spent suspended does not use it up.
bool give_order(std::uint32_t order) {
  constexpr int kMostWaits = 50;
  orders.state = order;
  os::wake(orders.state);
  ring_bell();
  for (int waits = 0; orders.state == order && waits < kMostWaits; ++waits) {
    os::wait_while(orders.state, order, 100 * kMillisecond);
  }
  abandoned = orders.state.compare_exchange_strong(order, Orders::kLeave);
  while (orders.state == Orders::kWorking) os::wait_while(orders.state, Orders::kWorking);
  return !abandoned;
}

}  // namespace

void start_server(const Config& config) {
  forget_requests();
  if (thread.id() != 0) return;  // The last one is still stuck.
  settings = &config;
  abandoned = false;
  orders.state = Orders::kNone;
  learn_user_namespace();
  if (!open_listener() || !can_serve() ||
      os::call(SYS_socketpair, AF_UNIX, SOCK_STREAM | kSocketFlags, 0, orders.bell.data()) != 0 ||
      !ring_bell() || scanner::extra_threads.start(thread, run_server) != 0) {
    listener.close();
  }
}

void stop_server() {
  if (thread.id() != 0 && !abandoned && give_order(Orders::kLeave)) thread.join();
}

long call_on_server(long (*work)()) {
  if (thread.id() == 0 || abandoned) return 0;
  orders.work = work;
  return give_order(Orders::kWork) ? orders.result : -EBUSY;
}

int server_thread() { return thread.id(); }

void forget_server() { thread.forget(); }

}  // namespace gleaner::live
