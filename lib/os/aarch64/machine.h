// Instructions that C++ cannot express, and what the kernel does its own way, on aarch64.
#pragma once

#include <linux/audit.h>

#include <string_view>

#include "lib/os/machine.h"

// Calls that this CPU never had get numbers that no call has, so that one table serves every CPU.
#define SYS_arch_prctl (-1001L)
#define SYS_epoll_wait (-1002L)
#define SYS_fork (-1003L)
#define SYS_pause (-1004L)
#define SYS_poll (-1005L)
#define SYS_select (-1006L)
#define SYS_signalfd (-1007L)
#define SYS_vfork (-1008L)
#define SYS_open (-1009L)
#define SYS_dup2 (-1010L)

namespace gleaner::cpu {

inline constexpr std::string_view kName = "aarch64";

// What kernels for this CPU may differ in.
inline constexpr std::size_t kLargestPageSize = 65536;
inline constexpr unsigned kFewestAddressBits = 39;
inline constexpr Address kHighestAddress = (Address{1} << 48) - 1;

// How the kernel names the native kind of system call.
inline constexpr unsigned kCallConvention = AUDIT_ARCH_AARCH64;
// `svc` keeps every register but the result's, which leaves none to jump back with.
inline constexpr bool kCanDetourCalls = false;
inline constexpr const char* kFastClock = "__kernel_clock_gettime";

[[gnu::always_inline]] inline long system_call(long number, long a = 0, long b = 0, long c = 0,
                                               long d = 0, long e = 0, long f = 0) {
  register long which asm("x8") = number;
  register long first asm("x0") = a;
  register long second asm("x1") = b;
  register long third asm("x2") = c;
  register long fourth asm("x3") = d;
  register long fifth asm("x4") = e;
  register long sixth asm("x5") = f;
  asm volatile("svc #0"
               : "+r"(first)
               : "r"(which), "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth)
               : "memory");
  return first;
}

// Without the bits that loads and stores ignore: the top byte.
constexpr Address without_tag(Address address) { return address << 8 >> 8; }

// `yield` takes no time on most cores.
inline void spin_hint() { asm volatile("isb"); }

// Other threads see the stores before this ahead of those after it.
inline void order_stores() { asm volatile("dmb ishst" : : : "memory"); }
// Loads after this wait for an atomic exchange before it.
inline void order_after_exchange() { asm volatile("dmb ish" : : : "memory"); }

[[gnu::always_inline]] inline Address stack_pointer() {
  Address address = 0;
  asm("mov %0, sp" : "=r"(address));
  return address;
}

inline Address thread_pointer() { return address_of(__builtin_thread_pointer()); }

// Returns the thread pointer for `area`, which is zeros. Variables lie above it, and glibc would
// keep its record of the thread below.
inline Address prepare_thread_area(Range area) { return area.start + kPageSize; }

}  // namespace gleaner::cpu

// Exports `name` as a function that calls `choose(first argument, second argument)` and jumps to
// the function that it returns, which therefore sees the original caller and its arguments.
// `hint #34` is the landing pad `bti c`, which accepts a jump through x16.
#define GLEANER_EXPORT_DETOUR(name, choose)                                                 \
  asm(".pushsection .text\n.balign 4\n.globl " #name "\n.type " #name ", %function\n" #name \
      ":\n"                                                                                 \
      ".cfi_startproc\nhint #34\nstp x29, x30, [sp, #-80]!\n.cfi_def_cfa_offset 80\n"       \
      ".cfi_offset x29, -80\n.cfi_offset x30, -72\nstp x0, x1, [sp, #16]\n"                 \
      "stp x2, x3, [sp, #32]\nstp x4, x5, [sp, #48]\nstp x6, x7, [sp, #64]\nbl " #choose    \
      "\n"                                                                                  \
      "mov x16, x0\nldp x0, x1, [sp, #16]\nldp x2, x3, [sp, #32]\nldp x4, x5, [sp, #48]\n"  \
      "ldp x6, x7, [sp, #64]\nldp x29, x30, [sp], #80\n.cfi_def_cfa_offset 0\n"             \
      ".cfi_restore x29\n.cfi_restore x30\nbr x16\n.cfi_endproc\n.size " #name ", .-" #name \
      "\n.popsection")
