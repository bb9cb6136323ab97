#include "scanner/live/requests.h"

#include <sys/mman.h>

#include <cstring>

#include "scanner/leaks/report.h"
#include "scanner/ledger.h"
#include "scanner/live/beacon.h"
#include "scanner/schedule.h"

namespace gleaner::live {

[[gnu::used]] constinit Beacon beacon;

namespace {

using scanner::mailbox;

constexpr long kNobody = -EBADF;
constinit std::atomic<long> waiting_for_report{kNobody};

// A new connection always has room for one message.
void send_and_close(os::File connection, Reply reply, std::size_t size, os::File attached = {}) {
  iovec contents{&reply, size};
  msghdr message{};
  message.msg_iov = &contents;
  message.msg_iovlen = 1;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (attached.is_open()) {
    const cmsghdr header{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    const auto descriptor = static_cast<int>(attached.number());
    std::memcpy(control.data(), &header, sizeof header);
    std::memcpy(control.data() + CMSG_LEN(0), &descriptor, sizeof descriptor);
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
  os::call(SYS_sendmsg, connection.number(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  connection.close();
}

void send_state(const Config& config, os::File connection) {
  // `served` is read first, so the figures hold every cycle that it counts.
  Reply reply{.asked = mailbox.cycles_asked,
              .served = mailbox.cycles_served,
              .mode = config.mode,
              .in_cycle = mailbox.in_cycle.get(),
              .stats = scanner::statistics()};
  copy_text(scanner::last_cancellation().view(), reply.trouble);
  send_and_close(connection, reply, sizeof reply);
}

}  // namespace

void answer(const Config& config, os::File connection, const Request& request) {
  if (request.version != kProtocolVersion) return turn_away(connection, Status::kNotUnderstood);
  switch (request.command) {
    case Command::kStatistics:
      return send_state(config, connection);
    case Command::kCollect:
      ++mailbox.cycles_asked;
      os::advance(mailbox.doorbell);
      return send_state(config, connection);
    case Command::kReport:
      if (long nobody = kNobody;
          !waiting_for_report.compare_exchange_strong(nobody, connection.number())) {
        return turn_away(connection, Status::kBusy);
      }
      return os::advance(mailbox.doorbell);
  }
  turn_away(connection, Status::kNotUnderstood);
}

void turn_away(os::File connection, Status status) {
  send_and_close(connection, {.status = status}, kShortReply);
}

void send_wanted_report() {
  const os::File connection(waiting_for_report.exchange(kNobody));
  if (!connection.is_open()) return;
  leaks::start_sampling();
  // A file in memory takes all of it at once, however slow the client is.
  os::File file(os::call(SYS_memfd_create, "gleaner-report", MFD_CLOEXEC));
  long error = file.is_open() ? 0 : file.number();
  leaks::stream_report([&](std::string_view piece) {
    if (error == 0) error = file.write_all(piece);
  });
  Reply reply;
  if (error != 0) {
    file.close();
    reply.status = Status::kFailed;
    copy_text((Text() << "it cannot write the report: " << os::describe_error(error).view()).view(),
              reply.trouble);
  }
  send_and_close(connection, reply, sizeof reply, file);
  file.close();
}

void forget_requests() { waiting_for_report = kNobody; }

}  // namespace gleaner::live
