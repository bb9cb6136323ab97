// Whose report it is, and whether it can still be written.
#include <grp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "tests/leak_sites/cases.h"

namespace {

template <typename Work>
void in_child(Work work) {
  const pid_t child = fork();
  if (child == 0) {
    work();
    exit(0);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

void lose_ten(void (*site)(std::size_t), std::size_t size) {
  for (int turn = 0; turn < 10; ++turn) site(size);
}

}  // namespace

CASE(forking_server) {
  lose_ten(lose, 100);
  in_child([] { lose_ten(lose_elsewhere, 200); });
  in_child([] { use_and_free(300); });
}

// The descendant starts only when the first process has gone, and is the last to write.
CASE(descendant_outlives) {
  lose_ten(lose, 777);
  int gone[2];
  REQUIRE(pipe(gone) == 0);
  if (fork() != 0) return;
  close(gone[1]);
  char nothing = 0;
  REQUIRE(read(gone[0], &nothing, 1) == 0);
  execl("/proc/self/exe", "leak-sites", "small_leak", nullptr);
  REQUIRE(false);
}

CASE(wrapper_execs) {
  execl("/proc/self/exe", "leak-sites", "small_leak", nullptr);
  REQUIRE(false);
}

CASE(changes_directory) {
  REQUIRE(chdir("/") == 0);
  lose_ten(lose, 100);
}

CASE(jails_itself) {
  constexpr uid_t kNobody = 65534;
  REQUIRE(mkdir("jail", 0755) == 0 && chroot("jail") == 0 && chdir("/") == 0);
  REQUIRE(setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0);
  collect();
  lose_ten(lose, 100);
}

CASE(limits_file_size) {
  const rlimit tiny{200, 200};
  REQUIRE(setrlimit(RLIMIT_FSIZE, &tiny) == 0);
}
