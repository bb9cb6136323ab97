// What the `gleaner` command and a process say to each other.
//
// The process listens on an abstract SOCK_SEQPACKET socket. A client connects, sends one Request,
// and gets one Reply. Nothing is remembered between connections, so a client that waits for a
// cycle asks again.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "include/gleaner.h"
#include "lib/config/config.h"

namespace gleaner::live {

// Raised when a message changes, other than by growing at its end. Both begin with it, always.
inline constexpr std::uint32_t kProtocolVersion = 1;

inline constexpr std::string_view kServerThreadName = "gleaner-live";

// The process's id as it knows it follows, then a slash and a number that nobody can foresee. So
// nobody can take the name first; clients find it in /proc/PID/net/unix.
inline constexpr std::string_view kSocketPrefix = "gleaner/";

enum class Command : std::uint32_t { kStatistics, kCollect, kReport };

struct Request {
  std::uint32_t version = kProtocolVersion;
  Command command{};
};

enum class Status : std::uint32_t { kDone, kRefused, kNotUnderstood, kBusy, kFailed };

using Sentence = std::array<char, 96>;  // Ends at a NUL.

// Only the first two fields are sent, unless the status is kDone or kFailed. The reply to kReport
// comes with the descriptor of a file in memory that holds the report.
struct Reply {
  std::uint32_t version = kProtocolVersion;
  Status status{};
  // A cycle is over when `served` reaches what this was once it was asked.
  std::uint64_t asked = 0;
  std::uint64_t served = 0;
  Mode mode{};
  std::uint8_t in_cycle = 0;
  std::array<std::uint8_t, 6> spare{};
  Sentence trouble{};  // Why the request failed, or else why the last cycle was cancelled.
  gleaner_stats stats{};
};
inline constexpr std::size_t kShortReply = offsetof(Reply, asked);

inline void copy_text(std::string_view text, Sentence& into) {
  into = {};
  std::copy_n(text.begin(), std::min(text.size(), into.size() - 1), into.begin());
}

inline std::string_view text_of(const Sentence& sentence) {
  return {sentence.begin(), std::ranges::find(sentence, '\0')};
}

struct SocketAddress {
  explicit SocketAddress(std::string_view name) {
    const std::size_t length = std::min(name.size(), sizeof where.sun_path - 1);
    std::copy_n(name.begin(), length, where.sun_path + 1);
    size = offsetof(sockaddr_un, sun_path) + 1 + length;
  }

  sockaddr_un where{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size;
};

}  // namespace gleaner::live
