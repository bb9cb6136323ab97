// The registers of an interrupted thread, as its signal handler may read and change them. Each
// CPU's context.cpp knows where they lie.
#pragma once

#include <ucontext.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <optional>

#include "lib/base/address.h"

namespace gleaner::cpu {

class Context {
 public:
  explicit Context(void* from_kernel) : frame_(*static_cast<ucontext_t*>(from_kernel)) {}

  [[nodiscard]] void* frame() const { return &frame_; }
  [[nodiscard]] Address instruction() const;
  [[nodiscard]] Address stack_pointer() const;
  // The lowest address that the thread may be using: leaf functions may work below the pointer.
  [[nodiscard]] Address stack_floor() const;
  [[nodiscard]] Range general_registers() const;
  [[nodiscard]] Range vector_registers() const;

  // What the kernel puts back when the handler returns.
  [[nodiscard]] std::uint64_t& signal_mask() const { return frame_.uc_sigmask.__val[0]; }
  [[nodiscard]] stack_t& signal_stack() const { return frame_.uc_stack; }

  // Whether the kernel broke off a system call to deliver the signal, and will start it again.
  [[nodiscard]] bool is_restarting_call() const;
  // Ends such a call with EINTR instead.
  void interrupt_call() const;

  // Whether has_just_made_call() is ever true on this CPU.
  [[nodiscard]] static bool sees_finished_calls();
  // Whether the signal came as a system call returned, and left its arguments to be read.
  // forget_call() makes it seem otherwise.
  [[nodiscard]] bool has_just_made_call() const;
  void forget_call() const;
  [[nodiscard]] long call_result() const;
  // That call's number, if the instruction before it loads a constant.
  [[nodiscard]] std::optional<long> evident_call_number() const;

  // For a system call that is about to restart, or was trapped before it ran.
  [[nodiscard]] long call_number() const;
  [[nodiscard]] std::array<Address, 6> call_arguments() const;
  void set_call_result(long result) const;
  void repeat_call() const;
  // Has the thread make the call from inside gleaner, where it is not trapped, and jump back.
  // Only if kCanDetourCalls.
  void detour_call() const;
  // Puts a thread that is on such a detour back in the program's own code, at the same stage.
  void leave_detour() const;
  // For a trapped rt_sigreturn: the context that it would return to.
  [[nodiscard]] Context returning_to() const;

  // Whether the kernel left the thread's stack to run this handler.
  [[nodiscard]] bool switched_to_signal_stack() const {
    const Range stack = Range::sized(address_of(frame_.uc_stack.ss_sp), frame_.uc_stack.ss_size);
    return stack.contains(address_of(&frame_)) && !stack.contains(stack_pointer() - 1);
  }
  // Abandons the running handler, and runs `handler` as if the kernel had stayed on that stack.
  [[noreturn]] void move_to_interrupted_stack(void (*handler)(int, siginfo_t*, void*), int signal,
                                              siginfo_t* info) const;

  // Abandons the running handler and returns into this context.
  [[noreturn]] void resume() const;

 private:
  using Register [[gnu::may_alias]] = Address;

  [[nodiscard]] Register& word(int name) const;

  ucontext_t& frame_;
};

}  // namespace gleaner::cpu
