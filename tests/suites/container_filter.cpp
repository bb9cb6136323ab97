// Runs a command under a seccomp filter that refuses what Docker's default profile refuses to a
// container with the default capabilities.
// usage: container_filter command...
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

// clang-format off
constexpr unsigned kRefused[] = {
    SYS_acct, SYS_add_key, SYS_bpf, SYS_clock_settime, SYS_delete_module, SYS_fanotify_init,
    SYS_finit_module, SYS_fsconfig, SYS_fsmount, SYS_fsopen, SYS_fspick, SYS_get_mempolicy,
    SYS_init_module, SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup, SYS_kcmp, SYS_kexec_file_load, SYS_kexec_load, SYS_keyctl, SYS_lookup_dcookie,
    SYS_mbind, SYS_migrate_pages, SYS_mount, SYS_mount_setattr, SYS_move_mount, SYS_move_pages,
    SYS_open_by_handle_at, SYS_open_tree, SYS_perf_event_open, SYS_pidfd_getfd, SYS_pivot_root,
    SYS_process_madvise, SYS_quotactl, SYS_quotactl_fd, SYS_reboot, SYS_request_key,
    SYS_set_mempolicy, SYS_setdomainname, SYS_sethostname, SYS_setns, SYS_settimeofday, SYS_swapoff,
    SYS_swapon, SYS_syslog, SYS_umount2, SYS_unshare, SYS_userfaultfd,
    SYS_vhangup,
#ifdef __x86_64__
    SYS_ioperm, SYS_iopl, SYS_sysfs, SYS_uselib, SYS_ustat,
#endif
};
// clang-format on

constexpr unsigned kNamespaces = CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS |
                                 CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;

std::vector<sock_filter> container_filter() {
  std::vector<sock_filter> code;
  const auto load = [&](unsigned offset) {
    code.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
  };
  const auto answer_if = [&](unsigned short test, unsigned value, unsigned answer) {
    code.push_back({static_cast<unsigned short>(BPF_JMP | test | BPF_K), 0, 1, value});
    code.push_back(BPF_STMT(BPF_RET | BPF_K, answer));
  };
  load(offsetof(seccomp_data, nr));
  for (const unsigned call : kRefused) answer_if(BPF_JEQ, call, SECCOMP_RET_ERRNO | EPERM);
  // A filter cannot read the flags of clone3, so glibc is sent back to clone. Calls that are newer
  // than the profile seem not to exist either.
  answer_if(BPF_JEQ, SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS);
  answer_if(BPF_JGT, SYS_futex_waitv, SECCOMP_RET_ERRNO | ENOSYS);
  code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3));
  load(offsetof(seccomp_data, args));
  answer_if(BPF_JSET, kNamespaces, SECCOMP_RET_ERRNO | EPERM);
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  return code;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 2) return 2;
  std::vector<sock_filter> code = container_filter();
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  // Docker leaves this unset, but only root may.
  if (geteuid() != 0) prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0) {
    execvp(arguments[1], arguments + 1);
  }
  perror("container_filter");
  return 1;
}
