// What walking a stack and loading an unwinder need to know of x86-64.
#pragma once

#include <elf.h>
#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lib/os/machine.h"

namespace gleaner::cpu {

[[gnu::always_inline]] inline FrameRegisters frame_registers() {
  FrameRegisters registers;
  asm volatile("mov %%rbp, %2\nmov %%rsp, %1\nlea 0(%%rip), %0"
               : "=r"(registers.instruction), "=r"(registers.stack), "=r"(registers.base));
  return registers;
}

// Their numbers in DWARF.
inline constexpr FrameRegisters kDwarfNumbers{.instruction = 16, .stack = 7, .base = 6};
// The one that holds the caller's next instruction, after a step.
inline constexpr Address kDwarfReturnAddress = kDwarfNumbers.instruction;

// Whether a return address that was saved this far from the caller's stack pointer is a call's,
// and not a signal's. A call leaves it just below.
constexpr bool is_saved_by_call(std::optional<int> distance) {
  return distance == -int{sizeof(Address)};
}

// Whether a signal handler returns there, with no unwind table to say so. glibc's restorer has one.
inline bool is_signal_return(Address code) {
  return code == reinterpret_cast<Address>(gleaner_signal_return);
}

inline Address without_signature(Address return_address) { return return_address; }

// Where a signal handler's caller has them, from its stack pointer.
inline constexpr Address kSavedRegisters = offsetof(ucontext_t, uc_mcontext.gregs);
inline constexpr FrameRegisters kPlacesInSignalFrame{
    .instruction = kSavedRegisters + REG_RIP * sizeof(Address),
    .stack = kSavedRegisters + REG_RSP * sizeof(Address),
    .base = kSavedRegisters + REG_RBP * sizeof(Address)};

using CodeBeforeReturn = std::array<std::uint8_t, 8>;

// Whether the bytes end in a direct call, or in a call through a register or a word of memory.
constexpr bool ends_in_call(const CodeBeforeReturn& code) {
  const auto is_indirect = [&](std::size_t length) {
    return code[code.size() - length] == 0xff && (code[code.size() - length + 1] & 0x38) == 0x10;
  };
  return code[code.size() - 5] == 0xe8 || is_indirect(2) || is_indirect(3) || is_indirect(6);
}

inline constexpr unsigned kElfMachine = EM_X86_64;
inline constexpr unsigned kRelocateByBias = R_X86_64_RELATIVE;
inline constexpr std::array<unsigned, 3> kRelocateBySymbol{R_X86_64_64, R_X86_64_GLOB_DAT,
                                                           R_X86_64_JUMP_SLOT};

inline constexpr std::string_view kUnwinderFile = "libunwind-x86_64.so.8";
inline constexpr std::string_view kUnwinderPrefix = "_Ux86_64_";
inline constexpr std::string_view kMultiarchFolder = "/usr/lib/x86_64-linux-gnu/";

}  // namespace gleaner::cpu
