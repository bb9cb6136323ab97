// Seccomp filters made from a list of system calls.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <cstddef>
#include <initializer_list>

#include "tests/preload/scenario.h"

// kUnseen is for this thread, by an inline call, as if a launcher without gleaner had made it.
enum class Scope { kThisThread, kAllThreads, kUnseen };

struct Filter {
  sock_filter code[256];
  unsigned short length;

  void install(Scope scope) {
    const sock_fprog program{length, code};
    const long address = reinterpret_cast<long>(&program);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    if (scope == Scope::kThisThread) {
      CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, address) == 0);
    } else if (scope == Scope::kAllThreads) {
      CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, address) == 0);
    } else {
      CHECK(inline_call(SYS_seccomp, {SECCOMP_SET_MODE_FILTER, 0, address}) == 0);
    }
  }
};

inline void filter_calls(std::initializer_list<unsigned> calls, unsigned listed, unsigned others,
                         Scope scope = Scope::kThisThread) {
  Filter filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))}, 1};
  CHECK(2 * calls.size() + 2 <= sizeof filter.code / sizeof *filter.code);
  for (const unsigned call : calls) {
    filter.code[filter.length++] = BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1);
    filter.code[filter.length++] = BPF_STMT(BPF_RET | BPF_K, listed);
  }
  filter.code[filter.length++] = BPF_STMT(BPF_RET | BPF_K, others);
  filter.install(scope);
}

inline void filter_unseen(std::initializer_list<unsigned> calls, unsigned answer) {
  filter_calls(calls, answer, SECCOMP_RET_ALLOW, Scope::kUnseen);
}
