// Instructions that C++ cannot express, on x86-64.
#pragma once

#include <cstddef>

#include "lib/base/address.h"

namespace gleaner {

inline constexpr std::size_t kPageSize = 4096;

namespace cpu {

[[gnu::always_inline]] inline long system_call(long number, long a = 0, long b = 0, long c = 0,
                                               long d = 0, long e = 0, long f = 0) {
  register long fourth asm("r10") = d;
  register long fifth asm("r8") = e;
  register long sixth asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
               : "rcx", "r11", "memory");
  return number;
}

inline void spin_hint() { asm volatile("pause"); }

[[gnu::always_inline]] inline Address stack_pointer() {
  Address address = 0;
  asm("mov %%rsp, %0" : "=r"(address));
  return address;
}

inline Address thread_pointer() {
  Address address = 0;
  asm("mov %%fs:0, %0" : "=r"(address));
  return address;
}

// Fills in the part of a thread control block that compiled code reads.
inline void prepare_thread_block(Address block) {
  pointer_to<Address>(block)[0] = block;
  pointer_to<Address>(block)[2] = block;
}

extern "C" {
// clone(2), with `run(argument)` as the child's whole life. `tid` is set, and cleared at exit.
[[gnu::visibility("hidden")]] long gleaner_clone(unsigned long flags, Address stack, void* tid,
                                                 Address thread_block, void (*run)(void*),
                                                 void* argument);
}

}  // namespace cpu
}  // namespace gleaner

// Exports `name` as a function that calls `choose(first argument, second argument)` and jumps to
// the function that it returns, which therefore sees the original caller and its arguments.
#define GLEANER_EXPORT_DETOUR(name, choose)                                              \
  asm(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name         \
      ":\n"                                                                              \
      ".cfi_startproc\nendbr64\nsub $56, %rsp\n.cfi_adjust_cfa_offset 56\n"              \
      "mov %rdi, (%rsp)\nmov %rsi, 8(%rsp)\nmov %rdx, 16(%rsp)\nmov %rcx, 24(%rsp)\n"    \
      "mov %r8, 32(%rsp)\nmov %r9, 40(%rsp)\nmov %rax, 48(%rsp)\ncall " #choose          \
      "\n"                                                                               \
      "mov %rax, %r11\nmov (%rsp), %rdi\nmov 8(%rsp), %rsi\nmov 16(%rsp), %rdx\n"        \
      "mov 24(%rsp), %rcx\nmov 32(%rsp), %r8\nmov 40(%rsp), %r9\nmov 48(%rsp), %rax\n"   \
      "add $56, %rsp\n.cfi_adjust_cfa_offset -56\njmp *%r11\n.cfi_endproc\n.size " #name \
      ", .-" #name "\n.popsection")
