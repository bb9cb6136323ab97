// Programs that give up privileges, or run under limits.
#include <dirent.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "tests/preload/scenario.h"
#include "tests/preload/seccomp.h"

namespace {

void expect_in_every_thread(const char* status_line) {
  DIR* tasks = opendir("/proc/self/task");
  CHECK(tasks != nullptr);
  while (const dirent* task = readdir(tasks)) {
    if (task->d_name[0] == '.') continue;
    char path[300];
    char status[4096] = {};
    snprintf(path, sizeof path, "%s/status", task->d_name);
    const int file = openat(dirfd(tasks), path, O_RDONLY);
    CHECK(read(file, status, sizeof status - 1) > 0 && strstr(status, status_line) != nullptr);
    close(file);
  }
  closedir(tasks);
}

// Allocates enough, and for long enough, to start cycles, with only the plainest system calls.
void expect_correct_allocator() {
  char* kept[64] = {};
  for (std::size_t turn = 0; turn < 128; ++turn) {
    char*& slot = kept[turn % 64];
    CHECK(slot == nullptr || intact(slot, 50'000, turn - 64));
    free(slot);
    slot = filled_block(50'000, turn);
    Leak(128);
    nap(kMillisecond / 2);
  }
}

void allow_only_the_plainest_calls(Scope scope) {
  filter_calls({SYS_read,
                SYS_write,
                SYS_close,
#ifdef __x86_64__
                SYS_poll,
#endif
                SYS_brk,
                SYS_mmap,
                SYS_munmap,
                SYS_mremap,
                SYS_mprotect,
                SYS_madvise,
                SYS_futex,
                SYS_getpid,
                SYS_gettid,
                SYS_clock_gettime,
                SYS_nanosleep,
                SYS_clock_nanosleep,
                SYS_rt_sigprocmask,
                SYS_rt_sigreturn,
                SYS_exit,
                SYS_exit_group},
               SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS, scope);
}

// As QEMU's spawn=deny and Chromium do.
void allow_threads_but_no_children() {
  Filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
          BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 1, 0),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)},
         6}
      .install(Scope::kThisThread);
}

void pose_as_systemd() {
  char process[16];
  snprintf(process, sizeof process, "%d", getpid());
  CHECK(setenv("SYSTEMD_EXEC_PID", process, 1) == 0);
}

void set_limit(int resource, rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  CHECK(setrlimit(resource, &limit) == 0);
}

// Most of what is left under the limit is the program's, whether it asks malloc or mmap.
void expect_room_for(std::size_t size) {
  leak_and_collect();
  CHECK(munmap(map_pages(size), size) == 0);
  void* block = malloc(size);
  CHECK(block != nullptr);
  const Thread thread(leak_and_collect);
  free(block);
}

}  // namespace

SCENARIO(setuid_reaches_every_thread) {
  leak_and_collect();
  CHECK(setgroups(0, nullptr) == 0 && setgid(65534) == 0 && setuid(65534) == 0);
  expect_in_every_thread("Uid:\t65534\t65534\t65534\t65534\n");
  expect_resident_memory_to_level_off();
}

SCENARIO(dropped_capabilities_reach_every_thread) {
  leak_and_collect();
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct nothing[2] = {};
  CHECK(syscall(SYS_capset, &header, nothing) == 0);
  leak_and_collect();
  expect_in_every_thread("CapPrm:\t0000000000000000\n");
}

// The runner starts each scenario in an empty directory.
SCENARIO(chroot_without_proc) {
  leak_and_collect();
  CHECK(chroot(".") == 0 && chdir("/") == 0 && access("/proc/self", F_OK) != 0);
  const Thread thread(leak_and_collect);
  leak_and_collect();
}

SCENARIO(chroot_before_the_first_cycle) {
  CHECK(chroot(".") == 0 && chdir("/") == 0);
  leak_and_collect();
}

SCENARIO(unshare_needs_a_single_thread) {
  leak_and_collect();
  CHECK(unshare(CLONE_NEWUSER) == 0);
  expect_resident_memory_to_level_off();
}

SCENARIO(setns_needs_a_single_thread) {
  Pipe ready;
  const Pipe release;
  char byte = 0;
  const pid_t owner = spawn([&] {
    CHECK(unshare(CLONE_NEWUSER) == 0 && write(ready.writer, "x", 1) == 1);
    CHECK(read(release.reader, &byte, 1) == 1);
  });
  ready.close_writer();
  CHECK(read(ready.reader, &byte, 1) == 1);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/ns/user", owner);
  const int space = open(path, O_RDONLY);
  CHECK(write(release.writer, "x", 1) == 1 && status_of(owner) == 0);
  leak_and_collect();
  CHECK(setns(space, CLONE_NEWUSER) == 0);
  expect_resident_memory_to_level_off();
}

// As Docker's default profile does.
SCENARIO(container_that_refuses_userfaultfd) {
  filter_calls({SYS_userfaultfd, SYS_io_uring_setup, SYS_unshare, SYS_setns, SYS_perf_event_open,
                SYS_kcmp, SYS_pidfd_getfd, SYS_move_pages, SYS_mbind, SYS_bpf},
               SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
  exec_scenario("leaks_leave");
}

WORKLOAD(killing_filter_set_at_once) {
  allow_only_the_plainest_calls(Scope::kThisThread);
  expect_correct_allocator();
}

SCENARIO(killing_filter_set_after_cycles) {
  leak_and_collect();
  allow_only_the_plainest_calls(Scope::kThisThread);
  expect_correct_allocator();
}

SCENARIO(killing_filter_set_on_all_threads) {
  leak_and_collect();
  allow_only_the_plainest_calls(Scope::kAllThreads);
  expect_correct_allocator();
}

// As systemd's SystemCallFilter=@system-service does with the calls of debuggers.
SCENARIO(killing_filter_inherited) {
  if (getenv("SCENARIO_FILTERED") != nullptr) {
    // Large blocks make the allocator ask which pages are resident, before there is a collector.
    void* volatile blocks[] = {filled_block(kMiB, 1), filled_block(2 * kMiB, 1)};
    for (void* block : blocks) free(block);
    free(calloc(1, kMiB));
    return expect_resident_memory_to_level_off();
  }
  CHECK(setenv("SCENARIO_FILTERED", "1", 1) == 0);
  pose_as_systemd();
  filter_unseen({SYS_userfaultfd, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev,
                 SYS_pidfd_getfd, SYS_perf_event_open, SYS_mincore},
                SECCOMP_RET_KILL_PROCESS);
  exec_scenario("killing_filter_inherited");
}

WORKLOAD(trapping_filter_inherited) {
  if (getenv("SCENARIO_FILTERED") != nullptr) return expect_correct_allocator();
  CHECK(setenv("SCENARIO_FILTERED", "1", 1) == 0);
  pose_as_systemd();
  filter_unseen({SYS_clone, SYS_clone3}, SECCOMP_RET_TRAP);
  exec_scenario("trapping_filter_inherited");
}

WORKLOAD(filter_against_children_from_a_launcher) {
  if (getenv("SCENARIO_FILTERED") != nullptr) return expect_correct_allocator();
  CHECK(setenv("SCENARIO_FILTERED", "1", 1) == 0);
  // These are not the signs of this filter.
  CHECK(setenv("INVOCATION_ID", "0", 1) == 0 && setenv("container", "docker", 1) == 0);
  filter_unseen({SYS_clone, SYS_clone3, SYS_wait4, SYS_rt_sigpending, SYS_fcntl, SYS_mincore},
                SECCOMP_RET_KILL_PROCESS);
  exec_scenario("filter_against_children_from_a_launcher");
}

WORKLOAD(filter_against_children_in_a_service_that_may_have_none) {
  if (getenv("SCENARIO_FILTERED") != nullptr) return expect_correct_allocator();
  CHECK(setenv("SCENARIO_FILTERED", "1", 1) == 0);
  pose_as_systemd();
  set_limit(RLIMIT_NPROC, 0);
  filter_unseen({SYS_clone, SYS_clone3}, SECCOMP_RET_KILL_PROCESS);
  exec_scenario("filter_against_children_in_a_service_that_may_have_none");
}

SCENARIO(unseen_filter_is_trusted_once_there_are_threads) {
  filter_unseen({SYS_userfaultfd}, SECCOMP_RET_KILL_PROCESS);
  collect();
  CHECK(stats().confirmed_cycles == 0);
  on_another_thread(leak_and_collect);
}

SCENARIO(unseen_filter_is_trusted_where_the_parent_has_it_too) {
  leak_and_collect();
  filter_unseen({SYS_userfaultfd}, SECCOMP_RET_ERRNO | EPERM);
  CHECK(status_of(spawn([] { exec_scenario("leaks_leave"); })) == 0);
}

SCENARIO(unseen_filter_is_trusted_where_the_user_says_so) {
  CHECK(setenv("GLEANER_TRUST_FILTER", "1", 1) == 0);
  filter_unseen({SYS_userfaultfd}, SECCOMP_RET_ERRNO | EPERM);
  exec_scenario("leaks_leave");
}

SCENARIO(unseen_filter_is_trusted_in_a_containers_first_process) {
  leak_and_collect();
  CHECK(setenv("container", "docker", 1) == 0 && unshare(CLONE_NEWPID | CLONE_NEWNS) == 0);
  CHECK(status_of(spawn([] {
          CHECK(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
          CHECK(mount("proc", "/proc", "proc", 0, nullptr) == 0);
          filter_unseen({SYS_userfaultfd}, SECCOMP_RET_ERRNO | EPERM);
          exec_scenario("leaks_leave");
        })) == 0);
}

SCENARIO(filter_against_children_inside_a_container) {
  leak_and_collect();
  filter_unseen({SYS_userfaultfd}, SECCOMP_RET_KILL_PROCESS);
  CHECK(status_of(spawn([] { exec_scenario("filter_against_children_set_at_once"); })) == 0);
}

SCENARIO(filter_against_children_set_at_once) {
  allow_threads_but_no_children();
  leak_and_collect();
}

WORKLOAD(filter_against_children_inherited) {
  if (getenv("SCENARIO_FILTERED") != nullptr) return expect_correct_allocator();
  CHECK(setenv("SCENARIO_FILTERED", "1", 1) == 0);
  allow_threads_but_no_children();
  exec_scenario("filter_against_children_inherited");
}

// Beside the loader's calls there are only those that this program makes itself on glibc.
WORKLOAD(exec_under_a_filter_that_allows_only_the_loader) {
  if (getenv("SCENARIO_FILTERED") != nullptr) return expect_correct_allocator();
  CHECK(setenv("SCENARIO_FILTERED", "1", 1) == 0);
  filter_calls({SYS_execve,
                SYS_brk,
                SYS_mmap,
                SYS_munmap,
                SYS_mprotect,
#ifdef __x86_64__
                SYS_access,
                SYS_arch_prctl,
                SYS_readlink,
#else
                SYS_faccessat,
                SYS_readlinkat,
#endif
                SYS_openat,
                SYS_fstat,
                SYS_newfstatat,
                SYS_read,
                SYS_pread64,
                SYS_close,
                SYS_set_tid_address,
                SYS_set_robust_list,
                SYS_rseq,
                SYS_prlimit64,
                SYS_getrandom,
                SYS_futex,
                SYS_write,
                SYS_clock_nanosleep,
                SYS_exit_group},
               SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
  exec_scenario("exec_under_a_filter_that_allows_only_the_loader");
}

SCENARIO(half_a_gibibyte_is_available) { expect_room_for(512 * kMiB); }

SCENARIO(address_limit_set_before_start) {
  set_limit(RLIMIT_AS, 1024 * kMiB);
  exec_scenario("half_a_gibibyte_is_available");
}

SCENARIO(address_limit_lowered_later) {
  leak_and_collect();
  set_limit(RLIMIT_AS, 1024 * kMiB);
  expect_room_for(512 * kMiB);
}

SCENARIO(freed_addresses_serve_a_larger_block_under_a_limit) {
  if (getenv("SCENARIO_LIMITED") == nullptr) {
    CHECK(setenv("SCENARIO_LIMITED", "1", 1) == 0);
    set_limit(RLIMIT_AS, 1'000'000'000);
    exec_scenario("freed_addresses_serve_a_larger_block_under_a_limit");
  }
  for (const std::size_t size : {500 * kMiB, 600 * kMiB}) {
    void* block = malloc(size);
    CHECK(block != nullptr);
    free(block);
  }
  leak_and_collect();
}

// The limit counts what vm.overcommit_memory=2 counts, which a test cannot set for itself alone.
SCENARIO(data_limit_set_before_start) {
  set_limit(RLIMIT_DATA, 1024 * kMiB);
  exec_scenario("half_a_gibibyte_is_available");
}

SCENARIO(data_limit_lowered_later) {
  leak_and_collect();
  set_limit(RLIMIT_DATA, 1024 * kMiB);
  expect_room_for(512 * kMiB);
}

// The limit counts only writable pages, so one that is protected gives its place away.
SCENARIO(heap_stays_writable_at_the_data_limit) {
  const std::size_t size = 8 * kMiB;
  char* block = filled_block(size, 0);
  leak_and_collect();
  std::atomic<bool> done = false;
  const Thread collector([&] {
    for (int round = 0; round < 6; ++round) await_cycle();
    done = true;
  });
  set_limit(RLIMIT_DATA, status_field("VmData:") * kKiB + 64 * kMiB);
  for (std::size_t turn = 0; !done; ++turn) {
    void* taken[512];
    std::size_t count = 0;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    while ((taken[count] = mmap(nullptr, kMiB, PROT_WRITE, flags, -1, 0)) != MAP_FAILED) {
      CHECK(++count < std::size(taken));
    }
    fill(block, size, turn);
    while (count > 0) CHECK(munmap(taken[--count], kMiB) == 0);
    nap(2 * kMillisecond);
  }
}

SCENARIO(reaching_the_address_limit_gives_enomem) {
  leak_and_collect();
  set_limit(RLIMIT_AS, 512 * kMiB);
  void* blocks[64];
  std::size_t count = 0;
  while ((blocks[count] = malloc(16 * kMiB)) != nullptr) CHECK(++count < 64);
  CHECK(errno == ENOMEM && count >= 16);
  while (count > 0) free(blocks[--count]);
  leak_and_collect();
}

// Locking must not bring in the whole reservation, and locked memory never goes to disk.
WORKLOAD(mlockall_stays_small) {
  CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
  const Leak leak;
  if (reclaiming()) {
    leak.expect_gone();
  } else {
    await_cycle();
    CHECK(leak.untouched() && stats().parked_bytes == 0);
  }
  CHECK(resident_bytes() < 128 * kMiB);
}

SCENARIO(huge_pages_disabled) {
  CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
  exec_scenario("leaks_leave");
}

SCENARIO(huge_pages_asked_for) {
  const std::size_t size = 8 * kMiB;
  auto** table = static_cast<char**>(aligned_alloc(2 * kMiB, size));
  CHECK(madvise(table, size, MADV_HUGEPAGE) == 0);
  memset(table, 0, size);
  repeat_while_collecting([&](std::size_t turn) {
    const std::size_t index = turn * 7 % 1024;
    char*& slot = table[index * 1024];
    CHECK(slot == nullptr || intact(slot, 100, index));
    free(slot);
    slot = filled_block(100, index);
  });
}
