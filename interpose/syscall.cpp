// syscall(), which must hide our stops and tell us of changes as the named wrappers do.
#include <linux/futex.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <cstdarg>

#include "interpose/async_io.h"
#include "interpose/export.h"
#include "interpose/process_calls.h"
#include "interpose/signal_stack.h"
#include "interpose/transfer.h"
#include "interpose/waiting.h"
#include "lib/os/careful_read.h"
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
      case SYS_pause: case SYS_semop: case SYS_msgrcv: case SYS_msgsnd: case kFutexWaitVector:
        return untimed();
      case SYS_rt_sigsuspend:   return with_stoppable(0, [&] { return untimed(); });
      case SYS_poll:            return in_milliseconds(2);
      case SYS_epoll_wait:      return in_milliseconds(3);
      case SYS_epoll_pwait:     return with_stoppable(4, [&] { return in_milliseconds(3); });
      case SYS_epoll_pwait2:    return with_stoppable(4, [&] { return in_timespec(3); });
      case SYS_rt_sigtimedwait: return with_stoppable(0, [&] { return in_timespec(2); });
      case SYS_semtimedop:      return in_timespec(3);
      case SYS_select:          return counting_down<timeval>(4, kMicrosecond);
      case SYS_pselect6:        return counting_down<timespec>(4, 1);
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
      case SYS_connect:  return once(Direction::kConnect);

      case SYS_io_uring_enter: return enter_ring(arguments_, [&] { return make(); });
      case SYS_io_getevents: case SYS_io_pgetevents:
        return follow_queues(number_, arguments_, [&] { return in_timespec(4); });
      case SYS_io_uring_setup: case SYS_io_uring_register: case SYS_io_setup: case SYS_io_submit:
      case SYS_io_destroy:
        return follow_queues(number_, arguments_, [&] { return make(); });

      case SYS_rt_sigprocmask:
        return integer(0) == SIG_BLOCK || integer(0) == SIG_SETMASK
                   ? with_stoppable(1, [&] { return make(); }) : make();
      case SYS_rt_sigaction: return swap_action();
      case SYS_sigaltstack:  return change_signal_stack(pointer<stack_t>(0), pointer<stack_t>(1), [&] { return make(); });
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
    const long result = make();
    if (result == 0) on_success();
    return result;
  }
  // The set may be a bad address: programs probe for readable memory that way.
  template <typename Call>
  long with_stoppable(std::size_t index, Call call) {
    os::SignalSet set = 0;
    if (os::copy_readable(Range::sized(arguments_[index], sizeof set), &set) == sizeof set) {
      set &= ~os::signal_bit(world::kStopSignal);
      arguments_[index] = os::as_argument(&set);
    }
    return call();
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
    return retry_counting_down(pointer<Time>(index), unit, [&] { return make(); });
  }
  long sleep(clockid_t clock, int flags, std::size_t index) {
    return sleep_through_stops(
        clock, flags, pointer<timespec>(index), pointer<timespec>(index + 1),
        [&](const timespec* time, timespec* left) { return make_with(index, time, left); });
  }

  long flat(Direction direction, int flags) {
    return Transfer(integer(0), direction, flags)
        .flat(pointer<void>(1), arguments_[2],
              [&](void* part, std::size_t left) { return make_with(1, part, left); });
  }
  long vector(Direction direction) {
    return Transfer(integer(0), direction)
        .vector(pointer<iovec>(1), integer(2),
                [&](const iovec* part, int left) { return make_with(1, part, left); });
  }
  long message(Direction direction) {
    return Transfer(integer(0), direction, integer(2))
        .message(pointer<msghdr>(1), [&](msghdr* part) { return make_with(1, part); });
  }
  long once(Direction direction) {
    return Transfer(integer(0), direction).once([&] { return make(); });
  }

  long swap_action() {
    if (!world::handlers_are_adopted() || arguments_[3] != sizeof(os::SignalSet)) return make();
    // Copies, since a handler may not run while the table is locked, and so nothing may fault.
    const auto* next = pointer<const os::SignalAction>(1);
    const os::SignalAction wanted = next != nullptr ? *next : os::SignalAction{};
    os::SignalAction was;
    const long error =
        world::swap_program_action(integer(0), next != nullptr ? &wanted : nullptr, &was);
    if (error == 0 && arguments_[2] != 0) *pointer<os::SignalAction>(2) = was;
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
