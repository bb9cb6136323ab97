#include "scanner/live/access.h"

#include <sys/socket.h>

#include <tuple>

#include "lib/base/fields.h"
#include "scanner/world/process_files.h"

namespace gleaner::live {
namespace {

// A user namespace shows every user from outside it under this one id, which so proves nothing.
constinit std::optional<std::uint64_t> id_of_strangers;

}  // namespace

void learn_user_namespace() {
  constexpr std::uint64_t kUsualOverflowId = 65534;
  const os::File proc = world::process_files.proc;
  const os::OpenFile map(os::File::open_own("uid_map", proc));
  bool maps_everyone = map.number() == -ENOENT;  // A kernel without user namespaces.
  std::ignore = map.for_each_line(
      [&](std::string_view line) { maps_everyone |= Fields(line).skip(2).number() == UINT32_MAX; });
  id_of_strangers.reset();
  if (maps_everyone) return;
  const os::OpenFile overflow("sys/kernel/overflowuid", O_RDONLY, proc);
  id_of_strangers = overflow.number_after("").value_or(kUsualOverflowId);
}

bool may_be_served(os::File connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (os::call(SYS_getsockopt, connection.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.uid == id_of_strangers) {
    return false;
  }
  if (peer.uid == 0) return true;
  // A process that can become another user again holds more than this one may see.
  uid_t real = 0;
  uid_t effective = 0;
  uid_t saved = 0;
  return os::call(SYS_getresuid, &real, &effective, &saved) == 0 && peer.uid == real &&
         peer.uid == effective && peer.uid == saved;
}

}  // namespace gleaner::live
