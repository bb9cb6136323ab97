// Calls that leave a pointer with the kernel. See scanner/roots/kernel_held.h.
#include "scanner/roots/kernel_held.h"

#include <fcntl.h>
#include <mqueue.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <csignal>
#include <ctime>

#include "interpose/export.h"
#include "interpose/startup.h"
#include "lib/heap/fork.h"
#include "scanner/collector.h"
#include "scanner/errands.h"

using namespace gleaner;

namespace {

void hold(sigval value) { roots::hold_in_transit(&value, sizeof value); }

// The kernel drops a request for notification when any thread closes a descriptor of the queue, as
// the collector does with its copies when it starts. So it starts before the first request.
void start_collector_first() {
  interpose::ensure_started();
  static constinit std::atomic<int> done_in_process{0};
  const int process = os::process_id();
  if (done_in_process == process || heap::holds_a_lock() || !scanner::can_wait_for_collector()) {
    return;
  }
  scanner::open_collector_files();
  done_in_process = process;
}

}  // namespace

GLEANER_EXPORT int epoll_ctl(int epoll, int operation, int file, epoll_event* event) noexcept {
  const int result = GLEANER_NEXT(epoll_ctl)(epoll, operation, file, event);
  if (result == 0) roots::note_epoll_change(epoll, operation, file, event);
  return result;
}

GLEANER_EXPORT int timer_create(clockid_t clock, sigevent* event, timer_t* timer) noexcept {
  const int result = GLEANER_NEXT(timer_create)(clock, event, timer);
  // glibc keeps the value of a timer that starts threads in a block, which the timer's id encodes.
  if (result == 0 && event != nullptr) {
    const Address id = address_of(*timer);
    const bool is_block = event->sigev_notify == SIGEV_THREAD;
    roots::hold_for_timer(id, is_block ? id << 1 : address_of(event->sigev_value.sival_ptr));
  }
  return result;
}

GLEANER_EXPORT int timer_delete(timer_t timer) noexcept {
  const int result = GLEANER_NEXT(timer_delete)(timer);
  if (result == 0) roots::hold_for_timer(address_of(timer), 0);
  return result;
}

GLEANER_EXPORT int mq_notify(mqd_t queue, const sigevent* event) noexcept {
  if (event != nullptr) start_collector_first();
  if (event != nullptr && event->sigev_notify == SIGEV_THREAD &&
      event->sigev_notify_attributes != nullptr) {
    roots::message_queue_hides_pointer = true;
  }
  const int result = GLEANER_NEXT(mq_notify)(queue, event);
  if (result == 0) {
    roots::hold_for_queue(queue, event != nullptr ? address_of(event->sigev_value.sival_ptr) : 0);
  }
  return result;
}

GLEANER_EXPORT int mq_timedsend(mqd_t queue, const char* message, size_t size, unsigned priority,
                                const timespec* until) {
  const int result = GLEANER_NEXT(mq_timedsend)(queue, message, size, priority, until);
  if (result == 0) roots::hold_in_transit(message, size);
  return result;
}

GLEANER_EXPORT int mq_send(mqd_t queue, const char* message, size_t size, unsigned priority) {
  const int result = GLEANER_NEXT(mq_send)(queue, message, size, priority);
  if (result == 0) roots::hold_in_transit(message, size);
  return result;
}

GLEANER_EXPORT int eventfd_write(int file, eventfd_t value) {
  if (roots::tracks_transit()) roots::hold_in_transit(&value, sizeof value);
  return GLEANER_NEXT(eventfd_write)(file, value);
}

// The pipe refers to the memory itself, which must keep its bytes until they have been read.
GLEANER_EXPORT ssize_t vmsplice(int pipe, const iovec* pieces, size_t count, unsigned flags) {
  const ssize_t result = GLEANER_NEXT(vmsplice)(pipe, pieces, count, flags);
  if (result > 0 && roots::tracks_transit()) roots::hold_in_transit(pieces, count * sizeof *pieces);
  return result;
}

GLEANER_EXPORT int sigqueue(pid_t process, int signal, sigval value) noexcept {
  hold(value);
  return GLEANER_NEXT(sigqueue)(process, signal, value);
}

GLEANER_EXPORT int pidfd_send_signal(int process, int signal, siginfo_t* info,
                                     unsigned flags) noexcept {
  const int result = GLEANER_NEXT(pidfd_send_signal)(process, signal, info, flags);
  if (result == 0 && info != nullptr) hold(info->si_value);
  return result;
}

GLEANER_EXPORT int pthread_sigqueue(pthread_t thread, int signal, sigval value) noexcept {
  hold(value);
  return GLEANER_NEXT(pthread_sigqueue)(thread, signal, value);
}
