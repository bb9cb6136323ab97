// Seccomp filters made from a list of system calls.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <cstddef>
#include <initializer_list>

#include "tests/preload/scenario.h"

enum class Scope { kThisThread, kAllThreads };

inline void filter_calls(std::initializer_list<unsigned> calls, unsigned listed, unsigned others,
                         Scope scope = Scope::kThisThread) {
  sock_filter code[256] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  unsigned short length = 1;
  CHECK(2 * calls.size() + 2 <= sizeof code / sizeof *code);
  for (const unsigned call : calls) {
    code[length++] = BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1);
    code[length++] = BPF_STMT(BPF_RET | BPF_K, listed);
  }
  code[length++] = BPF_STMT(BPF_RET | BPF_K, others);
  const sock_fprog program{length, code};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  if (scope == Scope::kThisThread) {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  } else {
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0);
  }
}
