// What walking a stack and loading an unwinder need to know of aarch64.
#pragma once

#include <elf.h>
#include <ucontext.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lib/os/machine.h"

namespace gleaner::cpu {

// Naming the link register makes the function save its return address first.
[[gnu::always_inline]] inline FrameRegisters frame_registers() {
  FrameRegisters registers;
  asm volatile("mov %2, x29\nmov %1, sp\nadr %0, ."
               : "=r"(registers.instruction), "=r"(registers.stack), "=r"(registers.base)
               :
               : "x30");
  return registers;
}

// Their numbers in DWARF.
inline constexpr FrameRegisters kDwarfNumbers{.instruction = 32, .stack = 31, .base = 29};
// The one that holds the caller's next instruction, after a step.
inline constexpr Address kDwarfReturnAddress = 30;

// A function saves its return address where it likes, and no signal frame has an unwind table.
constexpr bool is_saved_by_call(std::optional<int> /*distance*/) { return true; }

// Whether a signal handler returns there: to our restorer, or to the kernel's.
bool is_signal_return(Address code);

// `hint #7` is `xpaclri`, which does nothing on a CPU that signs no pointers.
inline Address without_signature(Address return_address) {
  register Address link asm("x30") = return_address;
  asm("hint #7" : "+r"(link));
  return link;
}

// Where a signal handler's caller has them, from its stack pointer.
inline constexpr Address kSavedRegisters = sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext);
inline constexpr FrameRegisters kPlacesInSignalFrame{
    .instruction = kSavedRegisters + offsetof(mcontext_t, pc),
    .stack = kSavedRegisters + offsetof(mcontext_t, sp),
    .base = kSavedRegisters + offsetof(mcontext_t, regs) + kDwarfNumbers.base * sizeof(Address)};

using CodeBeforeReturn = std::uint32_t;

// Whether it is `bl`, or `blr` with or without authentication.
constexpr bool ends_in_call(CodeBeforeReturn code) {
  return (code & 0xfc000000) == 0x94000000 || (code & 0xfefff000) == 0xd63f0000;
}

inline constexpr unsigned kElfMachine = EM_AARCH64;
inline constexpr unsigned kRelocateByBias = R_AARCH64_RELATIVE;
inline constexpr std::array<unsigned, 3> kRelocateBySymbol{R_AARCH64_ABS64, R_AARCH64_GLOB_DAT,
                                                           R_AARCH64_JUMP_SLOT};

inline constexpr std::string_view kUnwinderFile = "libunwind-aarch64.so.8";
inline constexpr std::string_view kUnwinderPrefix = "_Uaarch64_";
inline constexpr std::string_view kMultiarchFolder = "/usr/lib/aarch64-linux-gnu/";

}  // namespace gleaner::cpu
