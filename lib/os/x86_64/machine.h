// Instructions that C++ cannot express, and what the kernel does its own way, on x86-64.
#pragma once

#include <linux/audit.h>

#include <string_view>

#include "lib/os/machine.h"

namespace gleaner::cpu {

inline constexpr std::string_view kName = "x86-64";

// What kernels for this CPU may differ in.
inline constexpr std::size_t kLargestPageSize = kPageSize;
inline constexpr unsigned kFewestAddressBits = 47;
inline constexpr Address kHighestAddress = (Address{1} << 47) - 1;

// How the kernel names the native kind of system call.
inline constexpr unsigned kCallConvention = AUDIT_ARCH_X86_64;
inline constexpr bool kCanDetourCalls = true;
inline constexpr const char* kFastClock = "__vdso_clock_gettime";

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

// Without the bits that loads and stores ignore. Here there are none.
constexpr Address without_tag(Address address) { return address; }

inline void spin_hint() { asm volatile("pause"); }

// Other threads see the stores before this ahead of those after it. Here they always do.
inline void order_stores() {}
// Loads after this wait for an atomic exchange before it. Here they always do.
inline void order_after_exchange() {}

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

// Returns the thread pointer for `area`, which is zeros. Variables lie below it, and above it a
// control block, of which this fills in the part that compiled code reads.
inline Address prepare_thread_area(Range area) {
  const Address block = area.end - kPageSize;
  pointer_to<Address>(block)[0] = block;
  pointer_to<Address>(block)[2] = block;
  return block;
}

}  // namespace gleaner::cpu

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
