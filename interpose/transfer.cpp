#include "interpose/transfer.h"

#include <asm/ioctls.h>
#include <asm/termbits.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <utility>

#include "interpose/export.h"
#include "lib/os/file.h"

namespace gleaner::interpose {
namespace {

constexpr std::size_t kAll = SIZE_MAX;

// `value` stands for a file that has no such option.
template <typename Value>
Value socket_option(int file, int name, Value value = {}) {
  socklen_t size = sizeof value;
  os::call(SYS_getsockopt, file, SOL_SOCKET, name, &value, &size);
  return value;
}

Nanos kernel_tick() {
  timespec tick = os::to_timespec(10 * kMillisecond);  // The longest there is.
  os::call(SYS_clock_getres, CLOCK_MONOTONIC_COARSE, &tick);
  return os::to_nanos(tick);
}

std::size_t size_of(std::span<const iovec> pieces) {
  std::size_t size = 0;
  for (const iovec& piece : pieces) size += piece.iov_len;
  return size;
}

// A terminal's VMIN, where that alone decides when a read ends.
std::size_t least_from_terminal(int file) {
  termios settings{};
  int number = 0;
  // The master of a pseudo-terminal reports the settings of the other end.
  const bool counts = os::call(SYS_ioctl, file, TCGETS, &settings) == 0 &&
                      (settings.c_lflag & ICANON) == 0 && settings.c_cc[VTIME] == 0 &&
                      os::call(SYS_ioctl, file, TIOCGPTN, &number) != 0;
  return counts ? settings.c_cc[VMIN] : 0;
}

// On a stream, POLLERR alone means only that notices wait in its queue of errors.
bool has_failed(int socket, int events, bool in) {
  if (socket_option<int>(socket, SO_TYPE) != SOCK_STREAM) return (events & POLLERR) != 0;
  return (events & POLLHUP) != 0 && (!in || (events & POLLERR) != 0);
}

bool has_brought_descriptors(int socket, msghdr& message) {
  if (socket_option<int>(socket, SO_DOMAIN) != AF_UNIX) return false;
  for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr;
       item = CMSG_NXTHDR(&message, item)) {
    if (item->cmsg_type == SCM_RIGHTS) return true;
  }
  return (message.msg_flags & MSG_CTRUNC) != 0;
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
std::size_t Transfer::least_to_move() const {
  if (direction_ != Direction::kIn) return kAll;
  if (socket_option<int>(file_, SO_TYPE) == SOCK_STREAM) {
    return (flags_ & MSG_WAITALL) != 0 ? kAll : socket_option<int>(file_, SO_RCVLOWAT);
  }
  constexpr unsigned kMemoryDevices = 1;  // /dev/zero and /dev/urandom among them.
  constexpr unsigned kKernelLog = 11;
  const struct stat status = os::File(file_).status();
  if (!S_ISCHR(status.st_mode)) return 0;
  if (major(status.st_rdev) != kMemoryDevices) return least_from_terminal(file_);
  return minor(status.st_rdev) != kKernelLog ? kAll : 0;
}

// Of the socket's timeout.
Nanos Transfer::time_left() const {
  const auto limit =
      socket_option<timeval>(file_, direction_ == Direction::kIn ? SO_RCVTIMEO : SO_SNDTIMEO);
  if (limit.tv_sec == 0 && limit.tv_usec == 0) return kForever;
  return start_ + kernel_tick() - os::now() +
         os::to_nanos({limit.tv_sec, limit.tv_usec * kMicrosecond});
}

// TCP's poll would wait for all of the low-water mark again. And libc's ppoll heeds no filter.
bool Transfer::may_poll_to_resume() const {
  return !os::forbidden_calls.has(SYS_ppoll) && socket_option<int>(file_, SO_TYPE) != 0 &&
         (direction_ != Direction::kIn || socket_option<int>(file_, SO_RCVLOWAT) <= 1);
}

// Returns 0 if the call should be made now, or else the error that it should end with.
//
// Once it has moved something, the kernel leaves a socket's error for the next call. A new attempt
// that waited would take that error, or raise SIGPIPE, so the waiting is done here.
int Transfer::await_ready(bool has_moved) const {
  const bool in = direction_ == Direction::kIn;
  const Nanos left = time_left();
  if (left == kForever && !(has_moved && may_poll_to_resume())) return 0;
  const bool blocks =
      (flags_ & MSG_DONTWAIT) == 0 && (os::call(SYS_fcntl, file_, F_GETFL) & O_NONBLOCK) == 0;
  if (!blocks && !has_moved) return 0;
  const timespec timeout = os::to_timespec(blocks ? std::max<Nanos>(left, 0) : 0);
  pollfd wanted{file_, static_cast<short>(in ? POLLIN : POLLOUT), 0};
  // A local socket that waits to connect always looks ready.
  const bool too_late = left <= 0 && direction_ == Direction::kConnect;
  const int ready = too_late ? 0 : GLEANER_NEXT(ppoll)(&wanted, 1, &timeout, nullptr);
  if (ready < 0) return errno;
  if (ready > 0) return has_moved && has_failed(file_, wanted.revents, in) ? EPIPE : 0;
  if (!blocks) return 0;
  const bool goes_on =
      direction_ == Direction::kConnect && socket_option<int>(file_, SO_DOMAIN) != AF_UNIX;
  return goes_on ? EINPROGRESS : EAGAIN;
}

ssize_t Transfer::finish(ssize_t result, Pieces pieces, Attempt attempt, msghdr* received) {
  if (target_ >= 0 && socket_option<int>(file_, SO_TYPE) == 0) {
    file_ = target_, direction_ = Direction::kOut;
  }
  const std::size_t least = least_to_move();
  std::size_t moved = 0;
  iovec part{};            // What the last attempt asked for, if it was not all that remained.
  std::size_t offset = 0;  // Into the first piece that remains.
  for (;;) {
    const bool part_is_done = result > 0 && static_cast<std::size_t>(result) == part.iov_len;
    if (result > 0 && !pieces.empty()) {
      if ((flags_ & MSG_PEEK) != 0 && socket_option<int>(file_, SO_PEEK_OFF, -1) < 0) {
        // The bytes are still there, so it starts again.
        if (static_cast<std::size_t>(result) >= std::min(least, size_of(pieces)) ||
            !watch_.only_stopped() || time_left() <= 0) {
          return result;
        }
        result = attempt(pieces, true);
        continue;
      }
      moved += result;
      // The rest must neither count as another call without copying, nor connect again.
      if (direction_ == Direction::kOut) flags_ &= ~(MSG_ZEROCOPY | MSG_FASTOPEN);
      for (offset += result; !pieces.empty() && offset >= pieces[0].iov_len;
           pieces = pieces.subspan(1)) {
        offset -= pieces[0].iov_len;
      }
      if (pieces.empty() || moved >= least) break;
      if (received != nullptr && has_brought_descriptors(file_, *received)) break;
      // A local socket gives each buffer that it sends the whole timeout.
      if (direction_ == Direction::kOut && socket_option<int>(file_, SO_DOMAIN) == AF_UNIX &&
          watch_.anything_happened())
        start_ = os::now();
    } else if (result != -1 || errno != EINTR) {
      break;
    }
    const bool by_us = result < 0 ? watch_.explains_interruption() : watch_.only_stopped();
    if (!by_us && !part_is_done) break;

    if (const int error = await_ready(moved > 0); error != 0) {
      result = with_errno(-error);
      continue;
    }
    errno = saved_errno_;
    if (moved == 0 || (offset == 0 && least == kAll)) {
      part = {};
      result = attempt(pieces, moved == 0);
    } else {
      part = {static_cast<char*>(pieces[0].iov_base) + offset,
              std::min(pieces[0].iov_len - offset, least - moved)};
      result = attempt({&part, 1}, false);
    }
  }
  if (moved == 0) return result;
  errno = saved_errno_;
  return static_cast<ssize_t>(moved);
}

// Before the call, which replaces the number with what it has used.
std::size_t Transfer::room_for_control(const msghdr* message) const {
  return direction_ == Direction::kIn && message != nullptr ? message->msg_controllen : 0;
}

// The address, and control data that is sent, belong to the first byte. Control data that is
// received may come with any.
ssize_t Transfer::resume_message(msghdr& whole, std::size_t control_room, Pieces rest,
                                 bool from_start, FunctionRef<ssize_t(msghdr*)> call) const {
  if (from_start) {
    if (control_room != 0) whole.msg_controllen = control_room;
    return call(&whole);
  }
  msghdr part{};
  part.msg_iov = const_cast<iovec*>(rest.data());
  part.msg_iovlen = rest.size();
  if (control_room == 0) return call(&part);
  part.msg_control = whole.msg_control;
  part.msg_controllen = control_room;
  const ssize_t result = call(&part);
  if (result > 0) whole.msg_controllen = part.msg_controllen, whole.msg_flags |= part.msg_flags;
  return result;
}

ssize_t Transfer::in_full(std::size_t size, FunctionRef<ssize_t(std::size_t)> call) {
  for (std::size_t done = 0;;) {
    const ssize_t result = Transfer(file_, direction_, flags_).once([&] { return call(done); });
    if (result <= 0) return done > 0 ? (errno = saved_errno_, static_cast<ssize_t>(done)) : result;
    done += result;
    // sendfile gives a pipe only what fits. More would wait for a reader, who may be the caller.
    if (done >= size || !watch_.only_stopped() || S_ISFIFO(os::File(file_).status().st_mode)) {
      return static_cast<ssize_t>(done);
    }
  }
}

// Interrupted after its first message, it returns early and saves the error for the next call.
int Transfer::receive_batch(mmsghdr* messages, unsigned count, const timespec* timeout,
                            Batch call) {
  bool was_stopped = false;
  std::size_t resumed_at = 0;
  return static_cast<int>(in_full(count, [&](std::size_t done) -> ssize_t {
    if (std::exchange(resumed_at, done) != done) {
      const bool timed_out = timeout != nullptr && os::to_nanos(*timeout) == 0;
      if (!was_stopped || (flags_ & (MSG_WAITFORONE | MSG_DONTWAIT)) != 0 || timed_out) return 0;
      socket_option<int>(file_, SO_ERROR);
    }
    // Each message has the socket's whole timeout.
    const int error = done > 0 ? Transfer(file_, direction_, flags_).await_ready(true) : 0;
    if (error != 0) return with_errno(-error);
    world::InterruptionWatch watch;
    const long received = call(messages + done, count - done);
    was_stopped = watch.only_stopped();
    return received;
  }));
}

// Returns whether all of it has gone.
bool Transfer::complete_message(mmsghdr& sent) {
  bool replayed = false;
  sent.msg_len = message(&sent.msg_hdr, [&](const msghdr* part, int flags) -> ssize_t {
    return std::exchange(replayed, true) ? GLEANER_NEXT(sendmsg)(file_, part, flags) : sent.msg_len;
  });
  return sent.msg_len == size_of({sent.msg_hdr.msg_iov, sent.msg_hdr.msg_iovlen});
}

// On a stream, the last message that it counts may have gone only in part.
int Transfer::send_batch(mmsghdr* messages, unsigned count, Batch call) {
  bool whole = true;
  return static_cast<int>(in_full(count, [&](std::size_t done) -> ssize_t {
    Transfer batch(file_, direction_, flags_);
    const long sent = whole ? call(messages + done, count - done) : 0;
    for (long index = 0; index < sent; ++index)
      whole = batch.complete_message(messages[done + index]);
    return sent;
  }));
}

}  // namespace gleaner::interpose
