// usage: launch RECORD CAP_MIB PRELOAD COMMAND...
//
// Runs the command with LD_PRELOAD, kills it if its RSS passes the cap, and appends
// "usage SECONDS PEAK_KIB" to the record. It is small because a child's peak RSS starts at its
// parent's, and it polls because RLIMIT_AS would count address space that is only reserved.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static long resident_mib(pid_t process) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/statm", process);
  FILE* file = fopen(path, "re");
  if (file == NULL) return 0;
  long pages = 0;
  if (fscanf(file, "%*d %ld", &pages) != 1) pages = 0;
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE) >> 20;
}

static int fail(const char* what) {
  perror(what);
  return 127;
}

int main(int argc, char** argv) {
  if (argc < 5) {
    fputs("usage: launch RECORD CAP_MIB PRELOAD COMMAND...\n", stderr);
    return 2;
  }
  const long cap_mib = atol(argv[2]);
  sigset_t child_ended;
  sigset_t inherited;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_ended, &inherited);

  const double start = seconds_now();
  const pid_t child = fork();
  if (child < 0) return fail("fork");
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &inherited, NULL);
    setenv("BENCH_RECORD", argv[1], 1);
    setenv("LD_PRELOAD", argv[3], 1);
    execvp(argv[4], argv + 4);
    _exit(fail(argv[4]));
  }

  int status = 0;
  struct rusage usage = {0};
  const struct timespec interval = {.tv_nsec = 250000000};
  while (wait4(child, &status, WNOHANG, &usage) == 0) {
    if (sigtimedwait(&child_ended, NULL, &interval) < 0 && resident_mib(child) > cap_mib) {
      fprintf(stderr, "launch: %s passed the memory cap of %ld MiB\n", argv[4], cap_mib);
      kill(child, SIGKILL);
    }
  }
  const double elapsed = seconds_now() - start;

  FILE* record = fopen(argv[1], "ae");
  if (record == NULL) return fail(argv[1]);
  fprintf(record, "usage %f %ld\n", elapsed, usage.ru_maxrss);
  fclose(record);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
