// Sleeps and waits. A row only says where its timeout is.
#include <aio.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/msg.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <threads.h>
#include <unistd.h>

#include <utility>

#include "interpose/export.h"
#include "interpose/waiting.h"
#include "scanner/roots/kernel_held.h"
#include "scanner/world/ring_wait.h"

using namespace gleaner::interpose;

namespace {

// For functions that return the error instead of setting errno. `call()` fails in libc's usual way.
template <typename Call>
int returning_error(Call call) {
  const int saved_errno = errno;
  const long result = call();
  const int error = std::exchange(errno, saved_errno);
  return result == 0 ? 0 : error;
}

int sleep_on(clockid_t clock, int flags, const timespec* time, timespec* remainder) {
  return returning_error([&] {
    return sleep_through_stops(
        clock, flags, time, remainder, [&](const timespec* part, timespec* left) {
          return with_errno(-GLEANER_NEXT(clock_nanosleep)(clock, flags, part, left));
        });
  });
}

int sleep_for(const timespec* time, timespec* remainder, decltype(&nanosleep) call) {
  return sleep_through_stops(CLOCK_MONOTONIC, 0, time, remainder, call);
}

}  // namespace

// `left` is the time that remains.
#define UNTIMED(name, ...) retry([&](bool) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define IN_MILLISECONDS(name, ...) \
  retry_for_milliseconds(timeout, [&](int left) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define IN_TIMESPEC(name, ...) \
  retry_for(timeout, [&](const timespec* left) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define IN_TIMEVAL(name, ...)                         \
  retry_counting_down(timeout, gleaner::kMicrosecond, \
                      [&](timeval* left) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define RETURNING_ERROR(name, ...) \
  returning_error(                 \
      [&] { return retry([&](bool) { return with_errno(-GLEANER_NEXT(name)(__VA_ARGS__)); }); })
#define ON_RING(name, ...) ((void)gleaner::world::RingWaitTimer(), GLEANER_NEXT(name)(__VA_ARGS__))

// clang-format off
GLEANER_EXPORT int nanosleep(const timespec* time, timespec* remainder) { return sleep_for(time, remainder, GLEANER_NEXT(nanosleep)); }
GLEANER_EXPORT int clock_nanosleep(clockid_t clock, int flags, const timespec* time, timespec* remainder) { return sleep_on(clock, flags, time, remainder); }

GLEANER_EXPORT int poll(pollfd* files, nfds_t count, int timeout) { return IN_MILLISECONDS(poll, files, count, left); }
GLEANER_EXPORT int __poll_chk(pollfd* files, nfds_t count, int timeout, size_t size) { return IN_MILLISECONDS(__poll_chk, files, count, left, size); }
GLEANER_EXPORT int epoll_wait(int epoll, epoll_event* events, int most, int timeout) { return IN_MILLISECONDS(epoll_wait, epoll, events, most, left); }
GLEANER_EXPORT int epoll_pwait(int epoll, epoll_event* events, int most, int timeout, const sigset_t* mask) { return IN_MILLISECONDS(epoll_pwait, epoll, events, most, left, Stoppable(mask)); }

GLEANER_EXPORT int select(int count, fd_set* in, fd_set* out, fd_set* other, timeval* timeout) { return IN_TIMEVAL(select, count, in, out, other, left); }

GLEANER_EXPORT int ppoll(pollfd* files, nfds_t count, const timespec* timeout, const sigset_t* mask) { return IN_TIMESPEC(ppoll, files, count, left, Stoppable(mask)); }
GLEANER_EXPORT int __ppoll_chk(pollfd* files, nfds_t count, const timespec* timeout, const sigset_t* mask, size_t size) { return IN_TIMESPEC(__ppoll_chk, files, count, left, Stoppable(mask), size); }
GLEANER_EXPORT int pselect(int count, fd_set* in, fd_set* out, fd_set* other, const timespec* timeout, const sigset_t* mask) { return IN_TIMESPEC(pselect, count, in, out, other, left, Stoppable(mask)); }
GLEANER_EXPORT int epoll_pwait2(int epoll, epoll_event* events, int most, const timespec* timeout, const sigset_t* mask) { return IN_TIMESPEC(epoll_pwait2, epoll, events, most, left, Stoppable(mask)); }
GLEANER_EXPORT int sigtimedwait(const sigset_t* set, siginfo_t* info, const timespec* timeout) { return IN_TIMESPEC(sigtimedwait, Stoppable(set), info, left); }
GLEANER_EXPORT int semtimedop(int id, sembuf* steps, size_t count, const timespec* timeout) noexcept { return IN_TIMESPEC(semtimedop, id, steps, count, left); }
GLEANER_EXPORT int aio_suspend(const aiocb* const list[], int count, const timespec* timeout) { return IN_TIMESPEC(aio_suspend, list, count, left); }
GLEANER_EXPORT int aio_suspend64(const aiocb64* const list[], int count, const timespec* timeout) { return IN_TIMESPEC(aio_suspend64, list, count, left); }

GLEANER_EXPORT int pause() { return UNTIMED(pause); }
GLEANER_EXPORT int sigsuspend(const sigset_t* mask) { return UNTIMED(sigsuspend, Stoppable(mask)); }
GLEANER_EXPORT int __xpg_sigpause(int signal) { return UNTIMED(__xpg_sigpause, signal); }
GLEANER_EXPORT int tcdrain(int file) { return UNTIMED(tcdrain, file); }
GLEANER_EXPORT int tcsendbreak(int file, int length) noexcept { return UNTIMED(tcsendbreak, file, length); }
GLEANER_EXPORT int fallocate(int file, int mode, off_t offset, off_t size) { return UNTIMED(fallocate, file, mode, offset, size); }
GLEANER_EXPORT int fallocate64(int file, int mode, off64_t offset, off64_t size) { return UNTIMED(fallocate64, file, mode, offset, size); }
GLEANER_EXPORT int posix_fallocate(int file, off_t offset, off_t size) { return RETURNING_ERROR(posix_fallocate, file, offset, size); }
GLEANER_EXPORT int sigwaitinfo(const sigset_t* set, siginfo_t* info) { return UNTIMED(sigwaitinfo, Stoppable(set), info); }
GLEANER_EXPORT int sem_timedwait(sem_t* semaphore, const timespec* until) { return UNTIMED(sem_timedwait, semaphore, until); }
GLEANER_EXPORT int sem_clockwait(sem_t* semaphore, clockid_t clock, const timespec* until) { return UNTIMED(sem_clockwait, semaphore, clock, until); }
GLEANER_EXPORT int semop(int id, sembuf* steps, size_t count) noexcept { return UNTIMED(semop, id, steps, count); }
GLEANER_EXPORT ssize_t msgrcv(int id, void* message, size_t size, long type, int flags) { return UNTIMED(msgrcv, id, message, size, type, flags); }

// Other names for the same calls. None leads to the usual name: a program or a preload that
// defines that one reaches libc through these.
GLEANER_EXPORT int posix_fallocate64(int file, off64_t offset, off64_t size) { return RETURNING_ERROR(posix_fallocate64, file, offset, size); }
GLEANER_EXPORT int __nanosleep(const timespec* time, timespec* remainder) { return sleep_for(time, remainder, GLEANER_NEXT(__nanosleep)); }
GLEANER_EXPORT int __poll(pollfd* files, nfds_t count, int timeout) { return IN_MILLISECONDS(__poll, files, count, left); }
GLEANER_EXPORT int __select(int count, fd_set* in, fd_set* out, fd_set* other, timeval* timeout) { return IN_TIMEVAL(__select, count, in, out, other, left); }
GLEANER_EXPORT int __sigsuspend(const sigset_t* mask) { return UNTIMED(__sigsuspend, Stoppable(mask)); }

// liburing's waits that have a timeout.
GLEANER_EXPORT int io_uring_wait_cqe_timeout(void* ring, void* first, void* timeout) { return ON_RING(io_uring_wait_cqe_timeout, ring, first, timeout); }
GLEANER_EXPORT int io_uring_wait_cqes(void* ring, void* first, unsigned count, void* timeout, const sigset_t* mask) { return ON_RING(io_uring_wait_cqes, ring, first, count, timeout, Stoppable(mask)); }
GLEANER_EXPORT int io_uring_submit_and_wait_timeout(void* ring, void* first, unsigned count, void* timeout, const sigset_t* mask) { return ON_RING(io_uring_submit_and_wait_timeout, ring, first, count, timeout, Stoppable(mask)); }

GLEANER_EXPORT int sigwait(const sigset_t* set, int* signal) { return GLEANER_NEXT(sigwait)(Stoppable(set), signal); }
GLEANER_EXPORT int signalfd(int file, const sigset_t* set, int flags) noexcept { return GLEANER_NEXT(signalfd)(file, Stoppable(set), flags); }
// clang-format on

GLEANER_EXPORT int msgsnd(int id, const void* message, size_t size, int flags) {
  const int result = UNTIMED(msgsnd, id, message, size, flags);
  if (result == 0) gleaner::roots::hold_in_transit(message, sizeof(long) + size);
  return result;
}

GLEANER_EXPORT int gai_suspend(const gaicb* const list[], int count, const timespec* timeout) {
  int outcome = 0;
  const int saved_errno = errno;
  retry_for(timeout, [&](const timespec* left) {
    outcome = GLEANER_NEXT(gai_suspend)(list, count, left);
    return outcome == EAI_INTR ? with_errno(-EINTR) : 0;
  });
  errno = saved_errno;
  return outcome;
}

GLEANER_EXPORT unsigned sleep(unsigned seconds) {
  timespec time{seconds, 0};
  return sleep_for(&time, &time, GLEANER_NEXT(nanosleep)) == 0 ? 0 : time.tv_sec;
}

GLEANER_EXPORT int usleep(useconds_t microseconds) {
  const timespec time = gleaner::os::to_timespec(microseconds * gleaner::kMicrosecond);
  return sleep_for(&time, nullptr, GLEANER_NEXT(nanosleep));
}

GLEANER_EXPORT int thrd_sleep(const timespec* time, timespec* remainder) {
  const int error = sleep_on(CLOCK_REALTIME, 0, time, remainder);
  if (error == 0) return 0;
  return error == EINTR ? -1 : -2;
}
