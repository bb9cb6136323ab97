// Hides our stops from calls that move data. A signal ends a socket's timed wait early, and cuts a
// long transfer short, so the wrapper waits out the time and moves the rest.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <cerrno>
#include <span>

#include "lib/base/function_ref.h"
#include "lib/os/clock.h"
#include "scanner/roots/kernel_held.h"
#include "scanner/world/interruptions.h"

namespace gleaner::interpose {

enum class Direction { kIn, kOut, kConnect };

// Made just before the first attempt.
class Transfer {
 public:
  Transfer(int file, Direction direction, int flags = 0)
      : file_(file), direction_(direction), flags_(flags) {}

  // `call()`, for a call whose result is no count of bytes.
  template <typename Call>
  auto once(Call call) {
    const auto result = call();
    if (result != -1 || errno != EINTR) [[likely]]
      return result;
    return static_cast<decltype(result)>(finish(result, {}, [&](Pieces, bool) { return call(); }));
  }

  // The same for a call that reads this file and writes `target`. At most one is a socket.
  template <typename Call>
  auto once_into(int target, Call call) {
    target_ = target;
    return once(call);
  }

  // `call(done)` moves the rest of `size` bytes, and keeps its own place.
  ssize_t in_full(std::size_t size, FunctionRef<ssize_t(std::size_t done)> call);

  // `call(messages, count)` is recvmmsg or sendmmsg.
  using Batch = FunctionRef<long(mmsghdr* messages, unsigned count)>;
  int receive_batch(mmsghdr* messages, unsigned count, const timespec* timeout, Batch call);
  int send_batch(mmsghdr* messages, unsigned count, Batch call);

  // `call(bytes, size, flags)`
  template <typename Bytes, typename Call>
  ssize_t flat(Bytes* bytes, std::size_t size, Call call) {
    const iovec whole{const_cast<void*>(static_cast<const void*>(bytes)), size};
    return run(
        call(bytes, size, flags_), [&] { return Pieces(&whole, 1); },
        [&](Pieces rest, bool) { return call(rest[0].iov_base, rest[0].iov_len, flags_); });
  }

  // `call(pieces, count)`
  template <typename Call>
  ssize_t vector(const iovec* pieces, int count, Call call) {
    return run(
        call(pieces, count), [&] { return Pieces(pieces, count); },
        [&](Pieces rest, bool) { return call(rest.data(), static_cast<int>(rest.size())); });
  }

  // `call(message, flags)`
  template <typename Message, typename Call>
  ssize_t message(Message* message, Call call) {
    const std::size_t control_room = (flags_ & MSG_WAITALL) != 0 ? room_for_control(message) : 0;
    return run(
        call(message, flags_), [&] { return Pieces(message->msg_iov, message->msg_iovlen); },
        [&](Pieces rest, bool from_start) {
          return resume_message(const_cast<msghdr&>(*message), control_room, rest, from_start,
                                [&](msghdr* part) -> ssize_t { return call(part, flags_); });
        },
        control_room != 0 ? const_cast<msghdr*>(message) : nullptr);
  }

 private:
  using Pieces = std::span<const iovec>;
  using Attempt = FunctionRef<ssize_t(Pieces rest, bool from_start)>;

  // The pieces are looked at only once the kernel has accepted them.
  template <typename GetPieces, typename Again>
  ssize_t run(ssize_t result, GetPieces pieces, Again again, msghdr* received = nullptr) {
    if (result < 0 ? errno == EINTR : result > 0 && watch_.anything_happened()) [[unlikely]] {
      result = finish(result, pieces(), again, received);
    }
    if (result > 0 && roots::tracks_transit()) [[unlikely]]
      track_pointers(pieces(), result);
    return result;
  }

  void track_pointers(Pieces pieces, std::size_t moved) const;
  ssize_t finish(ssize_t result, Pieces pieces, Attempt attempt, msghdr* received = nullptr);
  [[nodiscard]] std::size_t room_for_control(const msghdr* message) const;
  ssize_t resume_message(msghdr& whole, std::size_t control_room, Pieces rest, bool from_start,
                         FunctionRef<ssize_t(msghdr*)> call) const;
  bool complete_message(mmsghdr& sent);
  [[nodiscard]] std::size_t least_to_move() const;
  [[nodiscard]] Nanos time_left() const;
  [[nodiscard]] bool may_poll_to_resume() const;
  [[nodiscard]] int await_ready(bool has_moved) const;

  int file_;
  Direction direction_;
  int flags_;
  int target_ = -1;
  int saved_errno_ = errno;
  // A socket's timeout is counted in ticks too, and this clock costs a fifth of the exact one.
  Nanos start_ = os::now(CLOCK_MONOTONIC_COARSE);
  world::InterruptionWatch watch_;
};

}  // namespace gleaner::interpose
