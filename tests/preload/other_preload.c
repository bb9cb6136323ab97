// A second preloaded library, which finds what it wraps in each of the usual ways.
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

int wrapped_sleeps;
sighandler_t chained_handler;

// Whatever is loaded before gleaner moves gleaner's variables away from the thread pointer.
__thread char large_thread_local[3 << 20];

void* calloc(size_t count, size_t size) {
  static void* (*next)(size_t, size_t);
  if (next == NULL) next = dlsym(RTLD_NEXT, "calloc");
  return next(count, size);
}

int nanosleep(const struct timespec* time, struct timespec* remainder) {
  static int (*next)(const struct timespec*, struct timespec*);
  if (next == NULL) next = dlsym(dlopen("libc.so.6", RTLD_NOW), "nanosleep");
  ++wrapped_sleeps;
  return next(time, remainder);
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  int (*next)(int, int, off_t, off_t) = dlsym(RTLD_NEXT, "fallocate");
  return next(file, mode, offset, size);
}

extern __typeof__(poll) __poll;
int poll(struct pollfd* files, nfds_t count, int timeout) { return __poll(files, count, timeout); }

// Java's libjsig holds one lock in both of these.
static __thread volatile int in_signal;

sighandler_t signal(int number, sighandler_t handler) {
  sighandler_t (*next)(int, sighandler_t) = dlsym(RTLD_NEXT, "signal");
  in_signal = 1;
  const sighandler_t before = next(number, handler);
  in_signal = 0;
  return before;
}

extern __typeof__(sigaction) __sigaction;
int sigaction(int number, const struct sigaction* action, struct sigaction* before) {
  if (in_signal) abort();
  if (number != SIGUSR2) return __sigaction(number, action, before);
  // libjsig also remembers the handler that was there, in order to call it.
  __typeof__(sigaction)* next = dlsym(RTLD_NEXT, "sigaction");
  struct sigaction replaced;
  if (next(number, action, &replaced) != 0) return -1;
  chained_handler = replaced.sa_handler;
  if (before != NULL) *before = replaced;
  return 0;
}
