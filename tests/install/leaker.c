// Loses 256 MiB on two threads, forks, and checks that what it kept or hid is intact.
// It uses nothing that glibc 2.17 lacks, and wrapped functions from each of that glibc's libraries.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef LINKED
#include <gleaner.h>
#endif

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "failed: %s\n", #holds), exit(1)))

enum { kBlockBytes = 4000, kBlocks = 32768, kBlocksPerSleep = 512 };

static void* volatile latest;
static sem_t timer_ran;

__attribute__((noinline)) static void* lose_memory(void* unused) {
  volatile uintptr_t hidden = 0;
  for (int index = 0; index < kBlocks; ++index) {
    char* block = malloc(kBlockBytes);
    CHECK(block != NULL);
    latest = memset(block, index, kBlockBytes);
    if (index == 77) hidden = ~(uintptr_t)block;
    if (index % kBlocksPerSleep == 0) CHECK(usleep(2000) == 0);
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  CHECK(((const char*)~hidden)[kBlockBytes - 1] == 77);
  return unused;
}

static void on_timer(union sigval value) { sem_post(value.sival_ptr); }

static void wait_for_timer(void) {
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_value.sival_ptr = &timer_ran};
  event.sigev_notify_function = on_timer;
  const struct itimerspec soon = {.it_value.tv_nsec = 1000000};
  const struct timespec deadline = {.tv_sec = time(NULL) + 30};
  timer_t timer;
  CHECK(sem_init(&timer_ran, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  CHECK(timer_settime(timer, 0, &soon, NULL) == 0 && sem_timedwait(&timer_ran, &deadline) == 0);
  CHECK(timer_delete(timer) == 0);
}

static void collect(void) {
#ifdef LINKED
  gleaner_collect();
#else
  void (*found)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "gleaner_collect");
  CHECK(found != NULL);
  found();
#endif
}

int main(void) {
  char* kept = strdup("kept");
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, lose_memory, NULL) == 0);
  lose_memory(NULL);
  CHECK(pthread_join(thread, NULL) == 0);
  wait_for_timer();
  // glibc sends its timer thread the signal that gleaner borrows. That would cut a sleep short even
  // without gleaner, so it comes after the join.
  CHECK(setuid(getuid()) == 0);
  CHECK(dlopen("libm.so.6", RTLD_NOW | RTLD_DEEPBIND) != NULL);
  collect();

  const pid_t child = fork();
  if (child == 0) _exit(strcmp(strdup(kept), "kept"));
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  CHECK(strcmp(kept, "kept") == 0);

  long pages = 0;
  FILE* memory = fopen("/proc/self/statm", "r");
  CHECK(memory != NULL && fscanf(memory, "%*d %ld", &pages) == 1);  // NOLINT(cert-err34-c)
  printf("glibc %s\nresident=%ld\n", gnu_get_libc_version(), pages * getpagesize());
  return 0;
}
