#include "tools/common/live.h"

#include <fmt/core.h>
#include <poll.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "lib/report/stats.h"
#include "scanner/live/protocol.h"
#include "tools/common/connection.h"
#include "tools/common/progress.h"
#include "tools/common/silent_process.h"

namespace gleaner::tools {
namespace {

using Clock = std::chrono::steady_clock;
using live::Command;
using live::Status;
using namespace std::chrono_literals;

// The server answers at once in any phase, so only a process that cannot run takes this long.
constexpr auto kPatience = 5s;
// A new collector starts its server a moment later, or never if GLEANER_LIVE is off.
constexpr auto kPatienceWithStart = 1s;
constexpr auto kRest = 10ms;

struct Answer {
  live::Reply reply;
  std::size_t size = 0;
  Descriptor attached;
};

// Empty if the connection ended first, as when the collector steps aside for a moment.
std::optional<Answer> receive(const Descriptor& socket) {
  Answer answer;
  iovec contents{&answer.reply, sizeof answer.reply};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &contents;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  ssize_t size = recvmsg(socket.number(), &message, MSG_CMSG_CLOEXEC);
  // That only says that our request was not read. A refusal may lie behind it.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(socket.number(), &message, MSG_CMSG_CLOEXEC);
  if (size < static_cast<ssize_t>(live::kShortReply)) return std::nullopt;
  answer.size = size;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header && header->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof number);
    answer.attached = Descriptor(number);
  }
  return answer;
}

bool becomes_readable(const Descriptor& socket, std::chrono::milliseconds limit) {
  pollfd wanted{socket.number(), POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(limit.count())) > 0;
}

Error no_answer(const Process& process) {
  return Error(process.title() + " does not answer: it may be stopped, frozen or in a debugger");
}

void check(const Process& process, const live::Reply& reply) {
  if (reply.status == Status::kRefused) throw process.out_of_reach();
  if (reply.version != live::kProtocolVersion || reply.status == Status::kNotUnderstood) {
    throw Error(process.title() +
                " runs another version of gleaner; use the command that came "
                "with its library");
  }
  if (reply.status != Status::kDone) {
    throw Error(fmt::format("{}: {}", process.title(), live::text_of(reply.trouble)));
  }
}

// Empty if the process has no server.
std::optional<Answer> ask(const Process& process, Command command);

std::optional<Answer> exchange(const Process& process, const Descriptor& socket, Command command) {
  const live::Request request{.command = command};
  send(socket.number(), &request, sizeof request, MSG_NOSIGNAL);  // The reply tells of a failure.
  if (command == Command::kReport) {
    // A cycle may take any time, so the wait lasts as long as the process shows signs of life.
    Progress progress("Waiting for the cycle in progress", 0);
    while (!becomes_readable(socket, 250ms) && ask(process, Command::kStatistics)) {
      progress.update(0);
    }
  } else if (!becomes_readable(socket, kPatience)) {
    throw no_answer(process);
  }
  return receive(socket);
}

std::optional<Answer> ask(const Process& process, Command command) {
  for (Clock::time_point since = Clock::now();; std::this_thread::sleep_for(kRest)) {
    const std::optional<Task> server = process.thread_named(live::kServerThreadName);
    if (!server) {
      if (Clock::now() > since + kPatienceWithStart || !has_collector(process)) return std::nullopt;
      continue;
    }
    const Descriptor socket = connect_to(process, *server);
    std::optional<Answer> answer = socket ? exchange(process, socket, command) : std::nullopt;
    if (!answer) {
      if (Clock::now() > since + kPatience) throw no_answer(process);
    } else if (answer->reply.status == Status::kBusy) {
      since = Clock::now();
    } else {
      check(process, answer->reply);
      return answer;
    }
  }
}

Answer ask_collector(const Process& process, Command command) {
  // The collector leaves for a moment when the program changes its namespaces or its filter.
  for (int attempt = 0; attempt < 10; ++attempt, std::this_thread::sleep_for(kRest)) {
    if (std::optional<Answer> answer = ask(process, command)) return std::move(*answer);
    if (has_collector(process)) break;
  }
  throw Error(process.title() + " cannot be asked: " + examine_silent_process(process).remark);
}

LiveState state_in(const Answer& answer) {
  const live::Reply& reply = answer.reply;
  LiveState state;
  state.answered = true;
  state.in_cycle = reply.in_cycle != 0;
  state.mode = reply.mode;
  if (const std::string_view why = live::text_of(reply.trouble); !why.empty()) {
    state.remark = fmt::format("its last cycle was cancelled: {}", why);
  }
  // An older library sends fewer fields.
  for (const Statistic& statistic : kStatistics) {
    const std::uint64_t& value = reply.stats.*statistic.field;
    const auto offset =
        reinterpret_cast<const char*>(&value) - reinterpret_cast<const char*>(&reply);
    if (offset + sizeof value <= answer.size) state.learn(statistic.field, value);
  }
  return state;
}

LiveState with_resident_memory(const Process& process, LiveState state) {
  state.learn(&gleaner_stats::resident_bytes, process.resident_bytes());
  return state;
}

}  // namespace

LiveState read_live_state(const Process& process) {
  const std::optional<Answer> answer = ask(process, Command::kStatistics);
  return with_resident_memory(process,
                              answer ? state_in(*answer) : examine_silent_process(process));
}

LiveState collect_now(const Process& process) {
  const live::Reply first = ask_collector(process, Command::kCollect).reply;
  Progress progress("Collecting", 0);
  for (;; std::this_thread::sleep_for(kRest)) {
    const Answer answer = ask_collector(process, Command::kStatistics);
    if (answer.reply.asked < first.asked) throw Error(process.title() + " became another program");
    if (answer.reply.served >= first.asked) return with_resident_memory(process, state_in(answer));
    progress.update(0);
  }
}

std::string fetch_live_report(int process_id) {
  const Process process(process_id);
  collect_now(process);
  const Descriptor file = ask_collector(process, Command::kReport).attached;
  lseek(file.number(), 0, SEEK_SET);
  std::optional<std::string> report = file.read_to_end();
  if (!report) throw Error("the report of " + process.title() + " did not arrive");
  return std::move(*report);
}

}  // namespace gleaner::tools
