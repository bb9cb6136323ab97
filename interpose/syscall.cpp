// syscall(), which must hide our stops and tell us of changes as the named wrappers do.
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <bit>
#include <cstdarg>
#include <utility>

#include "interpose/async_io.h"
#include "interpose/export.h"
#include "interpose/process_calls.h"
#include "interpose/signal_stack.h"
#include "interpose/stdio.h"
#include "interpose/transfer.h"
#include "interpose/waiting.h"
#include "lib/os/careful_read.h"
#include "scanner/world/ring_wait.h"
#include "scanner/world/signal_actions.h"

namespace gleaner::interpose {
namespace {

class RawCall {
 public:
  RawCall(long number, const Arguments& arguments) : number_(number), arguments_(arguments) {}

  long run() {
    // clang-format off
    switch (number_) {
      case SYS_futex:
        return (arguments_[1] & FUTEX_CMD_MASK) == FUTEX_WAIT ? in_timespec(3) : untimed();
      case SYS_pause: case SYS_semop: case SYS_msgrcv: case SYS_fallocate: case kFutexWaitVector:
        return untimed();
      case SYS_rt_sigsuspend:   return with_stoppable(0, [&] { return untimed(); });
      case SYS_poll:            return in_milliseconds(2);
      case SYS_epoll_wait:      return in_milliseconds(3);
      case SYS_epoll_pwait:     return with_stoppable(4, [&] { return in_milliseconds(3); });
      case SYS_epoll_pwait2:    return with_stoppable(4, [&] { return in_timespec(3); });
      case SYS_rt_sigtimedwait: return with_stoppable(0, [&] { return in_timespec(2); });
      case SYS_semtimedop:      return in_timespec(3);
      case SYS_select:          return counting_down<timeval>(4, kMicrosecond);
      case SYS_pselect6:        return with_stoppable_pair(5, [&] { return counting_down<timespec>(4, 1); });
      case SYS_ppoll:           return with_stoppable(3, [&] { return counting_down<timespec>(2, 1); });
      case SYS_nanosleep:       return sleep(CLOCK_MONOTONIC, 0, 0);
      case SYS_clock_nanosleep: return sleep(integer(0), integer(1), 2);

      case SYS_read:     return flat(Direction::kIn, 0);
      case SYS_write:    return flat(Direction::kOut, 0);
      case SYS_recvfrom: return flat(Direction::kIn, integer(3));
      case SYS_sendto:   return flat(Direction::kOut, integer(3));
      case SYS_readv:    return vector(Direction::kIn);
      case SYS_writev:   return vector(Direction::kOut);
      case SYS_recvmsg:  return message(Direction::kIn);
      case SYS_sendmsg:  return message(Direction::kOut);
      case SYS_accept: case SYS_accept4: return once(Direction::kIn);
      case SYS_recvmmsg: return transfer(Direction::kIn, integer(3)).receive_batch(pointer<mmsghdr>(1), integer(2), pointer<timespec>(4), [&](mmsghdr* part, unsigned left) { return make_with(1, part, left); });
      case SYS_sendmmsg: return transfer(Direction::kOut, integer(3)).send_batch(pointer<mmsghdr>(1), integer(2), [&](mmsghdr* part, unsigned left) { return make_with(1, part, left); });
      case SYS_preadv2:  return arguments_[3] == -1 ? vector(Direction::kIn) : make();
      case SYS_pwritev2: return arguments_[3] == -1 ? vector(Direction::kOut) : make();
      case SYS_splice:   return transfer(Direction::kIn).once_into(integer(2), [&] { return make(); });
      case SYS_sendfile:        return in_full(3);
      case SYS_copy_file_range: return in_full(4);
      case SYS_getrandom:       return fill_in_full();
      case SYS_setsockopt:      return note_socket_option(integer(1), integer(2)), make();
      case SYS_connect:  return once(Direction::kConnect);

      case SYS_io_uring_enter: return enter_ring(arguments_, [&] { return wait_on_ring(); });
      case SYS_io_getevents:   return await_aio();
      case SYS_io_pgetevents:  return with_stoppable_pair(5, [&] { return await_aio(); });
      case SYS_io_uring_register: return follow_queues(number_, arguments_, [&] { return untimed(); });
      case SYS_io_uring_setup: case SYS_io_setup: case SYS_io_submit: case SYS_io_destroy:
        return follow_queues(number_, arguments_, [&] { return make(); });

      case SYS_rt_sigprocmask:
        return integer(0) == SIG_BLOCK || integer(0) == SIG_SETMASK
                   ? with_stoppable(1, [&] { return make(); }) : make();
      case SYS_signalfd: case SYS_signalfd4: return with_stoppable(1, [&] { return make(); });
      case SYS_rt_sigaction: return swap_action();
      case SYS_sigaltstack:  return change_signal_stack(pointer<stack_t>(0), pointer<stack_t>(1), [&] { return make(); });

      case SYS_rt_sigqueueinfo:   return queue_signal(2);
      case SYS_pidfd_send_signal: return arguments_[2] != 0 ? queue_signal(2) : make();
      case SYS_rt_tgsigqueueinfo: return queue_signal(3);
      case SYS_msgsnd:       return then([&] { roots::hold_in_transit(pointer<void>(1), sizeof(long) + arguments_[2]); });
      case SYS_mq_timedsend: return then([&] { roots::hold_in_transit(pointer<void>(1), arguments_[2]); });
      case SYS_timer_create: return then([&] { if (arguments_[1] != 0) roots::hold_for_timer(*pointer<int>(2), address_of(pointer<sigevent>(1)->sigev_value.sival_ptr)); });
      case SYS_timer_delete: return then([&] { roots::hold_for_timer(integer(0), 0); });
      case SYS_epoll_ctl:    return then([&] { roots::note_epoll_change(integer(0), integer(1), integer(2), pointer<epoll_event>(3)); });
      default:               return change_process(number_, arguments_, [&] { return make(); });
    }
    // clang-format on
  }

 private:
  static constexpr long kFutexWaitVector = 449;

  [[nodiscard]] long make() const {
    const auto [first, second, third, fourth, fifth, sixth] = arguments_;
    return GLEANER_NEXT(syscall)(number_, first, second, third, fourth, fifth, sixth);
  }
  template <typename... Values>
  long make_with(std::size_t index, Values... values) {
    ((arguments_[index++] = os::as_argument(values)), ...);
    return make();
  }
  template <typename T>
  [[nodiscard]] T* pointer(std::size_t index) const {
    return pointer_to<T>(arguments_[index]);
  }
  [[nodiscard]] int integer(std::size_t index) const { return static_cast<int>(arguments_[index]); }

  template <typename OnSuccess>
  long then(OnSuccess on_success) {
    const long result = untimed();
    if (result == 0) on_success();
    return result;
  }
  // The set may be a bad address: programs probe for readable memory that way.
  template <typename Call>
  long with_stoppable(std::size_t index, Call call) {
    auto set = os::read_if_readable<os::SignalSet>(arguments_[index]);
    if (set) {
      *set &= ~world::kStopSignalBit;
      arguments_[index] = os::as_argument(&*set);
    }
    return call();
  }
  // The argument points to the set's address and size.
  template <typename Call>
  long with_stoppable_pair(std::size_t index, Call call) {
    auto pair = os::read_if_readable<std::array<Address, 2>>(arguments_[index]);
    auto set = os::read_if_readable<os::SignalSet>(pair ? pair->front() : 0);
    if (pair && set) {
      *set &= ~world::kStopSignalBit;
      pair->front() = address_of(&*set);
      arguments_[index] = os::as_argument(&*pair);
    }
    return call();
  }

  long queue_signal(std::size_t index) {
    return then(
        [&] { roots::hold_in_transit(&pointer<siginfo_t>(index)->si_value, sizeof(sigval)); });
  }
  long wait_on_ring() {
    world::InterruptionWatch watch;
    const int saved_errno = errno;
    const long result = make();
    if (!watch.anything_happened() || cpu::Context::sees_finished_calls()) return result;
    const long outcome = result < 0 ? -std::exchange(errno, saved_errno) : result;
    return with_errno(
        world::finish_ring_wait(std::bit_cast<std::array<Address, 6>>(arguments_), outcome, watch));
  }
  long await_aio() {
    return follow_queues(number_, arguments_, [&] { return gather_events(); });
  }
  // Cut short, the call returns the events that it has, though they are fewer than were wanted.
  long gather_events() {
    const Arguments asked = arguments_;
    long done = 0;
    const long result = retry_for(pointer<timespec>(4), [&](const timespec* left) {
      world::InterruptionWatch watch;
      const long more =
          make_with(1, asked[1] - done, asked[2] - done, asked[3] + done * sizeof(io_event), left);
      if (more <= 0) return more;
      done += more;
      return done < asked[1] && watch.only_stopped() ? with_errno(-EINTR) : more;
    });
    return done > 0 ? done : result;
  }

  long untimed() {
    return retry([&](bool) { return make(); });
  }
  long in_milliseconds(std::size_t index) {
    return retry_for_milliseconds(integer(index), [&](int left) { return make_with(index, left); });
  }
  long in_timespec(std::size_t index) {
    return retry_for(pointer<timespec>(index),
                     [&](const timespec* left) { return make_with(index, left); });
  }
  template <typename Time>
  long counting_down(std::size_t index, Nanos unit) {
    return retry_counting_down(pointer<Time>(index), unit,
                               [&](Time* left) { return make_with(index, left); });
  }
  long sleep(clockid_t clock, int flags, std::size_t index) {
    return sleep_through_stops(
        clock, flags, pointer<timespec>(index), pointer<timespec>(index + 1),
        [&](const timespec* time, timespec* left) { return make_with(index, time, left); });
  }

  [[nodiscard]] Transfer transfer(Direction direction, int flags = 0) const {
    return {integer(0), direction, flags};
  }
  long in_full(std::size_t size_index) {
    const std::size_t size = arguments_[size_index];
    return transfer(Direction::kOut).in_full(size, [&](std::size_t done) {
      return make_with(size_index, size - done);
    });
  }
  long fill_in_full() {
    const Range whole = Range::sized(arguments_[0], arguments_[1]);
    return Transfer(-1, Direction::kIn).in_full(whole.size(), [&](std::size_t done) {
      return make_with(0, whole.start + done, whole.size() - done);
    });
  }
  long flat(Direction direction, int flags) {
    return transfer(direction, flags)
        .flat(pointer<void>(1), arguments_[2],
              [&](void* part, std::size_t left, int how) { return make_with(1, part, left, how); });
  }
  long vector(Direction direction) {
    return transfer(direction).vector(
        pointer<iovec>(1), integer(2),
        [&](const iovec* part, int left) { return make_with(1, part, left); });
  }
  long message(Direction direction) {
    return transfer(direction, integer(2)).message(pointer<msghdr>(1), [&](msghdr* part, int how) {
      return make_with(1, part, how);
    });
  }
  long once(Direction direction) {
    return transfer(direction).once([&] { return make(); });
  }

  long swap_action() {
    if (!world::handlers_are_adopted() || arguments_[3] != sizeof(os::SignalSet)) return make();
    // Copies, since a handler may not run while the table is locked, and so nothing may fault.
    const auto wanted = os::read_if_readable<os::SignalAction>(arguments_[1]);
    if (arguments_[1] != 0 && !wanted) return with_errno(-EFAULT);
    os::SignalAction was;
    const long error = world::swap_program_action(integer(0), wanted ? &*wanted : nullptr, &was);
    if (error == 0 && arguments_[2] != 0) {
      // The kernel tells whether the place can be written.
      if (make_with(1, nullptr) != 0) return -1;
      *pointer<os::SignalAction>(2) = was;
    }
    return with_errno(error);
  }

  long number_;
  Arguments arguments_;
};

}  // namespace
}  // namespace gleaner::interpose

GLEANER_EXPORT long syscall(long number, ...) noexcept {
  gleaner::interpose::Arguments arguments{};
  va_list list;
  va_start(list, number);
  for (long& argument : arguments) argument = va_arg(list, long);
  va_end(list);
  return gleaner::interpose::RawCall(number, arguments).run();
}
