#include "lib/os/context.h"

#include <sys/syscall.h>

#include <cerrno>
#include <cstring>

#include "lib/os/arithmetic.h"
#include "lib/os/careful_read.h"

static_assert(SYS_rt_sigreturn == 139 && SYS_clone == 220 && SYS_exit == 93);

// Unwinders and debuggers know a signal frame by the exact instructions of the restorer, so it has
// no unwind table, and neither has the instruction before it.
//
// The kernel's clone takes the thread pointer fourth, and the word to clear at exit fifth.
asm(R"(
  .pushsection .text
  .balign 4
  nop
  .globl gleaner_signal_return
  .hidden gleaner_signal_return
  .type gleaner_signal_return, %function
gleaner_signal_return:
  mov x8, #139
  svc #0
  .size gleaner_signal_return, .-gleaner_signal_return

  .globl gleaner_clone
  .hidden gleaner_clone
  .type gleaner_clone, %function
gleaner_clone:
  stp x4, x5, [x1, #-16]!
  mov x4, x2
  mov x8, #220
  svc #0
  cbz x0, 1f
  ret
1:
  mov x29, xzr
  ldp x1, x0, [sp], #16
  blr x1
  mov x0, xzr
  mov x8, #93
  svc #0
  .size gleaner_clone, .-gleaner_clone
  .popsection
)");

namespace gleaner::cpu {
namespace {

// The stack pointer and the program counter follow x0 to x30 in a frame.
enum : int { kResult = 0, kCallNumber = 8, kStackPointer = 31, kInstruction = 32 };

constexpr std::uint32_t kSystemCall = 0xd4000001;  // svc #0
constexpr Address kStackAlignment = 16;

// After the general registers come records, each with its kind and size: NEON's registers, SVE's,
// SME's. If they outgrow their room, the last one leads to more.
struct Records {
  explicit Records(ucontext_t& frame) {
    memory.start = memory.end = address_of(frame.uc_mcontext.__reserved);
    for (const _aarch64_ctx* head = nullptr;
         (head = pointer_to<_aarch64_ctx>(memory.end))->size != 0; memory.end += head->size) {
      if (head->magic == EXTRA_MAGIC) more = pointer_to<extra_context>(memory.end);
    }
    if (more != nullptr) memory.end = more->datap + more->size;
  }

  Range memory;  // Not the unused room, which holds whatever the stack held before.
  extra_context* more = nullptr;
};

}  // namespace

Context::Register& Context::word(int name) const {
  return pointer_to<Register>(address_of(frame_.uc_mcontext.regs))[name];
}

Address Context::instruction() const { return word(kInstruction); }
Address Context::stack_pointer() const { return word(kStackPointer); }
// There is no red zone.
Address Context::stack_floor() const { return align_down(stack_pointer(), sizeof(Address)); }

Range Context::general_registers() const {
  return {address_of(&word(0)), address_of(&word(kInstruction) + 1)};
}

Range Context::vector_registers() const { return Records(frame_).memory; }

// The kernel leaves no other trace of the call, so this is also true of a thread that was just
// about to make one.
bool Context::is_restarting_call() const {
  return os::read_if_readable<std::uint32_t>(instruction()) == kSystemCall;
}

void Context::interrupt_call() const {
  word(kInstruction) += sizeof kSystemCall;
  set_call_result(-EINTR);
}

// A call's result takes the place of its first argument, so none that has returned can be read.
bool Context::sees_finished_calls() { return false; }
// NOLINTBEGIN(readability-convert-member-functions-to-static): other CPUs need the context.
bool Context::has_just_made_call() const { return false; }
void Context::forget_call() const {}

// No call is ever on a detour: see kCanDetourCalls.
void Context::detour_call() const { __builtin_trap(); }
void Context::leave_detour() const {}
// NOLINTEND(readability-convert-member-functions-to-static)

long Context::call_result() const { return static_cast<long>(word(kResult)); }
long Context::call_number() const { return static_cast<int>(word(kCallNumber)); }
std::optional<long> Context::evident_call_number() const { return call_number(); }
void Context::set_call_result(long result) const { word(kResult) = result; }

std::array<Address, 6> Context::call_arguments() const {
  return {word(0), word(1), word(2), word(3), word(4), word(5)};
}

void Context::repeat_call() const { word(kInstruction) -= sizeof kSystemCall; }

Context Context::returning_to() const {
  return Context(pointer_to(stack_pointer() + sizeof(siginfo_t)));
}

// A frame is the signal's details, the context with its records, and at the top of the signal stack
// a pair of frame pointer and return address for unwinders.
void Context::move_to_interrupted_stack(void (*handler)(int, siginfo_t*, void*), int signal,
                                        siginfo_t* info) const {
  const Address top = address_of(signal_stack().ss_sp) + signal_stack().ss_size;
  const Range old{address_of(info), align_down(top, kStackAlignment)};
  const Address shift = align_down(stack_floor() - old.end, kStackAlignment);
  if (extra_context* more = Records(frame_).more; more != nullptr) more->datap += shift;
  std::memmove(pointer_to(old.start + shift), pointer_to(old.start), old.size());

  register long first asm("x0") = signal;
  register Address second asm("x1") = old.start + shift;
  register Address third asm("x2") = address_of(&frame_) + shift;
  register Address pair asm("x3") = old.end + shift - 2 * sizeof(Address);
  register auto* target asm("x16") = handler;
  asm volatile("mov sp, x1\nmov x29, x3\nadr x30, gleaner_signal_return\nbr x16"
               :
               : "r"(first), "r"(second), "r"(third), "r"(pair), "r"(target)
               : "memory");
  __builtin_unreachable();
}

void Context::resume() const {
  asm volatile("mov sp, %0\nb gleaner_signal_return"
               :
               : "r"(address_of(&frame_) - sizeof(siginfo_t))
               : "memory");
  __builtin_unreachable();
}

DefaultArithmetic::DefaultArithmetic() {
  asm volatile("mrs %0, fpcr\nmsr fpcr, xzr" : "=r"(before_) : : "memory");
}

DefaultArithmetic::~DefaultArithmetic() {
  asm volatile("msr fpcr, %0" : : "r"(before_) : "memory");
}

}  // namespace gleaner::cpu
