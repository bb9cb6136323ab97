#include "interpose/transfer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "interpose/export.h"
#include "lib/os/file.h"

namespace gleaner::interpose {
namespace {

// All zeros for a file that is no socket.
template <typename Value>
Value socket_option(int file, int name) {
  Value value{};
  socklen_t size = sizeof value;
  os::call(SYS_getsockopt, file, SOL_SOCKET, name, &value, &size);
  return value;
}

}  // namespace

void Transfer::track_pointers(Pieces pieces, std::size_t moved) const {
  if ((flags_ & (MSG_PEEK | MSG_TRUNC)) != 0) return;
  for (const iovec& piece : pieces) {
    const std::size_t size = std::min(piece.iov_len, moved);
    moved -= size;
    if (piece.iov_base == nullptr) continue;  // /dev/null accepts it.
    (direction_ == Direction::kOut ? roots::hold_in_transit : roots::note_arrival)(piece.iov_base,
                                                                                   size);
  }
}

// Most reads may return less than was asked for anyway, and must not wait for more.
bool Transfer::would_have_moved_all() const {
  if (direction_ != Direction::kIn) return true;
  if ((flags_ & MSG_WAITALL) != 0) return socket_option<int>(file_, SO_TYPE) == SOCK_STREAM;
  constexpr unsigned kMemoryDevices = 1;  // /dev/zero and /dev/urandom among them.
  constexpr unsigned kKernelLog = 11;
  const struct stat status = os::File(file_).status();
  return S_ISCHR(status.st_mode) && major(status.st_rdev) == kMemoryDevices &&
         minor(status.st_rdev) != kKernelLog;
}

// Returns 0 if the call should be made now, or else the error that it should end with.
int Transfer::await_ready() const {
  const bool in = direction_ == Direction::kIn;
  const auto limit = socket_option<timeval>(file_, in ? SO_RCVTIMEO : SO_SNDTIMEO);
  if (limit.tv_sec == 0 && limit.tv_usec == 0) return 0;
  if ((flags_ & MSG_DONTWAIT) != 0 || (os::call(SYS_fcntl, file_, F_GETFL) & O_NONBLOCK) != 0) {
    return 0;
  }
  timespec tick{};
  os::call(SYS_clock_getres, CLOCK_MONOTONIC_COARSE, &tick);
  const Nanos left = start_ + os::to_nanos(tick) - os::now() +
                     os::to_nanos({limit.tv_sec, limit.tv_usec * kMicrosecond});
  const timespec timeout = os::to_timespec(std::max<Nanos>(left, 0));
  pollfd wanted{file_, static_cast<short>(in ? POLLIN : POLLOUT), 0};
  // A local socket that waits to connect always looks ready.
  const bool too_late = left <= 0 && direction_ == Direction::kConnect;
  const int ready = too_late ? 0 : GLEANER_NEXT(ppoll)(&wanted, 1, &timeout, nullptr);
  if (ready != 0) return ready > 0 ? 0 : errno;
  const bool goes_on =
      direction_ == Direction::kConnect && socket_option<int>(file_, SO_DOMAIN) != AF_UNIX;
  return goes_on ? EINPROGRESS : EAGAIN;
}

ssize_t Transfer::finish(ssize_t result, Pieces pieces, Attempt attempt) {
  ssize_t moved = 0;
  std::size_t offset = 0;  // Into the first piece that remains.
  for (;;) {
    bool first_piece_done = false;
    if (result > 0 && !pieces.empty()) {
      if ((flags_ & MSG_PEEK) != 0) return result;
      moved += result;
      first_piece_done = offset != 0 && offset + result == pieces[0].iov_len;
      for (offset += result; !pieces.empty() && offset >= pieces[0].iov_len;
           pieces = pieces.subspan(1)) {
        offset -= pieces[0].iov_len;
      }
      if (pieces.empty() || !would_have_moved_all()) break;
      // A local socket gives each buffer that it sends the whole timeout.
      if (direction_ == Direction::kOut && socket_option<int>(file_, SO_DOMAIN) == AF_UNIX &&
          watch_.anything_happened())
        start_ = os::now();
    } else if (result != -1 || errno != EINTR) {
      break;
    }
    const bool by_us = result < 0 ? watch_.explains_interruption() : watch_.only_stopped();
    if (!by_us && !first_piece_done) break;

    if (const int error = await_ready(); error != 0) {
      result = with_errno(-error);
      continue;
    }
    errno = saved_errno_;
    if (offset == 0) {
      result = attempt(pieces, moved == 0);
    } else {
      const iovec rest{static_cast<char*>(pieces[0].iov_base) + offset, pieces[0].iov_len - offset};
      result = attempt({&rest, 1}, false);
    }
  }
  if (moved == 0) return result;
  errno = saved_errno_;
  return moved;
}

}  // namespace gleaner::interpose
