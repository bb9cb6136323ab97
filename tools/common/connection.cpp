#include "tools/common/connection.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>

#include "lib/base/fields.h"
#include "scanner/live/protocol.h"

namespace gleaner::tools {
namespace {

// Anyone may take such a name, so these are only candidates.
std::vector<std::string> socket_names(const Process& process, const Task& server) {
  const std::vector<std::uint64_t> ids = server.status_numbers("NStgid:");
  const std::string start =
      fmt::format(" @{}{}/", live::kSocketPrefix, ids.empty() ? process.id() : ids.back());
  std::vector<std::string> names;
  for_each_line(server.read("net/unix").value_or(""), [&](std::string_view line) {
    constexpr std::uint64_t kListening = 1 << 16;
    const std::size_t at = line.find(start);
    if (at != std::string_view::npos && Fields(line).skip(3).number(16) == kListening) {
      names.emplace_back(line.substr(at + 2));
    }
  });
  return names;
}

Descriptor new_socket() {
  Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int error = errno;
  if (!made) throw system_error("cannot make a socket", error);
  return made;
}

bool connect_by_name(const Descriptor& socket, const std::string& name) {
  const live::SocketAddress address(name);
  return connect(socket.number(), reinterpret_cast<const sockaddr*>(&address.where),
                 address.size) == 0;
}

// The id alone could be that of an earlier process, which passed its socket on.
bool leads_to(const Descriptor& socket, const Process& process, const Task& server) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
  return peer.pid == process.id() &&
         (peer.uid == 0 || std::ranges::count(server.status_numbers("Uid:"), peer.uid) > 0);
}

// Open only if the server's namespace of this kind is known not to be ours.
Descriptor foreign_namespace(const Task& server, const std::string& kind) {
  Descriptor theirs = server.open(("ns/" + kind).c_str());
  struct stat their_status {};
  struct stat our_status {};
  const bool differ = fstat(theirs.number(), &their_status) == 0 &&
                      stat(("/proc/self/ns/" + kind).c_str(), &our_status) == 0 &&
                      their_status.st_ino != our_status.st_ino;
  return differ ? std::move(theirs) : Descriptor();
}

// For a process whose namespaces this user may not see: its socket exists, but not in ours.
bool is_elsewhere(const std::string& name, const Process& process, const Task& server) {
  const Descriptor ours(open("/proc/self/net/unix", O_RDONLY | O_CLOEXEC));
  return ours.read_to_end().value_or("").find(name) == std::string::npos &&
         std::ranges::count(socket_names(process, server), name) > 0;
}

struct Namespaces {
  Descriptor user;
  Descriptor network;
  uid_t only_user;  // Whom to become if the user namespace has no root.

  // Only the owner of a user namespace, or root, gets in; either may then be anyone there.
  [[nodiscard]] bool enter() const {
    const bool has_network = !network || setns(network.number(), CLONE_NEWNET) == 0;
    if (user && setns(user.number(), CLONE_NEWUSER) == 0 && setuid(0) != 0 &&
        setuid(only_user) != 0) {
      return false;
    }
    return has_network || setns(network.number(), CLONE_NEWNET) == 0;
  }
};

// There is no way back from a user namespace, so a child goes, and shares our descriptors.
// Returns false if it could not get in.
bool connect_from_inside(const Namespaces& inside, const Descriptor& socket,
                         const std::string& name) {
  const long child = syscall(SYS_clone, CLONE_FILES, nullptr);
  if (child == 0) {
    if (!inside.enter()) _exit(1);
    if (const Descriptor theirs = new_socket(); connect_by_name(theirs, name)) {
      dup3(theirs.number(), socket.number(), O_CLOEXEC);
    }
    _exit(0);
  }
  int status = 0;
  return child > 0 && waitpid(static_cast<pid_t>(child), &status, __WALL) == child && status == 0;
}

}  // namespace

Descriptor connect_to(const Process& process, const Task& server) {
  const Namespaces inside{foreign_namespace(server, "user"), foreign_namespace(server, "net"),
                          static_cast<uid_t>(Fields(server.read("uid_map").value_or("")).number())};
  const std::vector<std::string> names = socket_names(process, server);
  for (const std::string& name : names) {
    Descriptor socket = new_socket();
    if (!inside.user && !inside.network) {
      connect_by_name(socket, name);
    } else if (!connect_from_inside(inside, socket, name)) {
      throw process.out_of_reach();
    }
    if (leads_to(socket, process, server)) return socket;
  }
  if (!names.empty() && !inside.network && is_elsewhere(names.front(), process, server)) {
    throw process.out_of_reach();
  }
  return Descriptor();
}

}  // namespace gleaner::tools
