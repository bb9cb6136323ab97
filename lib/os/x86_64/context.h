// The registers of an interrupted thread, as its signal handler may read and change them.
#pragma once

#include <linux/audit.h>
#include <ucontext.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <optional>

#include "lib/base/address.h"

namespace gleaner::cpu {

extern "C" {
// The return address of our signal handlers.
[[gnu::visibility("hidden")]] void gleaner_signal_return();
}

// How the kernel names the native kind of system call.
inline constexpr unsigned kCallConvention = AUDIT_ARCH_X86_64;

class Context {
 public:
  explicit Context(void* from_kernel) : frame_(*static_cast<ucontext_t*>(from_kernel)) {}

  [[nodiscard]] void* frame() const { return &frame_; }
  [[nodiscard]] Address instruction() const { return word(REG_RIP); }
  [[nodiscard]] Address stack_pointer() const { return word(REG_RSP); }
  // The lowest address that the thread may be using: leaf functions work below the stack pointer.
  [[nodiscard]] Address stack_floor() const {
    return align_down(word(REG_RSP), sizeof(Address)) - kRedZone;
  }
  [[nodiscard]] Range general_registers() const;
  [[nodiscard]] Range vector_registers() const;

  // What the kernel puts back when the handler returns.
  [[nodiscard]] std::uint64_t& signal_mask() const { return frame_.uc_sigmask.__val[0]; }
  [[nodiscard]] stack_t& signal_stack() const { return frame_.uc_stack; }

  // Whether the kernel broke off a system call to deliver the signal, and will start it again.
  [[nodiscard]] bool is_restarting_call() const;
  // Ends such a call with EINTR instead.
  void interrupt_call() const;

  // Whether the signal came as a system call returned. forget_call() makes it seem otherwise.
  [[nodiscard]] bool has_just_made_call() const;
  void forget_call() const;
  [[nodiscard]] long call_result() const { return static_cast<long>(word(REG_RAX)); }
  // That call's number, if the instruction before it loads a constant.
  [[nodiscard]] std::optional<long> evident_call_number() const;

  // For a system call that is about to restart, or was trapped before it ran.
  [[nodiscard]] long call_number() const { return static_cast<long>(word(REG_RAX)); }
  [[nodiscard]] std::array<Address, 6> call_arguments() const;
  void set_call_result(long result) const { word(REG_RAX) = result; }
  void repeat_call() const;
  // Has the thread make the call from inside gleaner, where it is not trapped, and jump back.
  void detour_call() const;
  // Puts a thread that is on such a detour back in the program's own code, at the same stage.
  void leave_detour() const;
  // For a trapped rt_sigreturn: the context that it would return to.
  [[nodiscard]] Context returning_to() const { return Context(pointer_to(word(REG_RSP))); }

  // Whether the kernel left the thread's stack to run this handler.
  [[nodiscard]] bool switched_to_signal_stack() const;
  // Abandons the running handler, and runs `handler` as if the kernel had stayed on that stack.
  [[noreturn]] void move_to_interrupted_stack(void (*handler)(int, siginfo_t*, void*), int signal,
                                              siginfo_t* info) const;

  // Abandons the running handler and returns into this context.
  [[noreturn]] void resume() const;

 private:
  using Register [[gnu::may_alias]] = Address;
  static constexpr Address kRedZone = 128;

  [[nodiscard]] bool last_call_returns_to(Address address) const;
  [[nodiscard]] Register& word(int name) const {
    return *pointer_to<Register>(address_of(&frame_.uc_mcontext.gregs[name]));
  }

  ucontext_t& frame_;
};

}  // namespace gleaner::cpu
