#include "lib/os/context.h"

#include <sys/syscall.h>

#include <cerrno>
#include <cstring>

#include "lib/os/arithmetic.h"
#include "lib/os/careful_read.h"

static_assert(SYS_rt_sigreturn == 15 && SYS_clone == 56 && SYS_exit == 60);

// Unwinders and debuggers know a signal frame by the exact bytes and the name of the restorer, so
// it has no unwind table, and neither has the byte before it.
//
// The detour starts with the return address in rcx, where `syscall` leaves it, and keeps it on the
// stack below the red zone. Its unwind table lets a thread be cancelled while it blocks there.
asm(R"(
  .pushsection .text
  nop
  .globl gleaner_signal_return
  .hidden gleaner_signal_return
  .type __restore_rt, @function
gleaner_signal_return:
__restore_rt:
  mov $15, %rax
  syscall
  .size __restore_rt, .-__restore_rt

gleaner_detour:
  .cfi_startproc simple
  .cfi_def_cfa %rsp, 0
  .cfi_register %rip, %rcx
  lea -136(%rsp), %rsp
gleaner_detour_lowered:
  .cfi_def_cfa_offset 136
  mov %rcx, (%rsp)
gleaner_detour_call:
  .cfi_offset %rip, -136
  syscall
gleaner_detour_called:
  mov (%rsp), %rcx
  lea 136(%rsp), %rsp
gleaner_detour_raised:
  .cfi_def_cfa_offset 0
  .cfi_register %rip, %rcx
  jmp *%rcx
  .cfi_endproc

  .globl gleaner_clone
  .hidden gleaner_clone
  .type gleaner_clone, @function
gleaner_clone:
  sub $16, %rsi
  mov %r8, (%rsi)
  mov %r9, 8(%rsi)
  mov %rdx, %r10
  mov %rcx, %r8
  mov $56, %eax
  syscall
  test %rax, %rax
  jz 1f
  ret
1:
  xor %ebp, %ebp
  pop %rax
  pop %rdi
  call *%rax
  xor %edi, %edi
  mov $60, %eax
  syscall
  .size gleaner_clone, .-gleaner_clone
  .popsection
)");

extern "C" {
[[gnu::visibility("hidden")]] extern const char gleaner_detour[], gleaner_detour_lowered[],
    gleaner_detour_call[], gleaner_detour_called[], gleaner_detour_raised[];
}

namespace gleaner::cpu {

constexpr Address kCallLength = 2;
constexpr Address kRedZone = 128;
constexpr Address kDetourDepth = 136;

Context::Register& Context::word(int name) const {
  return *pointer_to<Register>(address_of(&frame_.uc_mcontext.gregs[name]));
}

Address Context::instruction() const { return word(REG_RIP); }
Address Context::stack_pointer() const { return word(REG_RSP); }
Address Context::stack_floor() const {
  return align_down(word(REG_RSP), sizeof(Address)) - kRedZone;
}

Range Context::general_registers() const {
  return {address_of(&word(REG_R8)), address_of(&word(REG_RIP) + 1)};
}

Range Context::vector_registers() const {
  // The unused end of the legacy area says whether wider registers follow, and how many bytes.
  constexpr std::size_t kLegacySize = 512;
  constexpr std::size_t kNoteOffset = 464;
  constexpr std::uint32_t kExtendedMagic = 0x46505853;
  const Address area = address_of(frame_.uc_mcontext.fpregs);
  if (area == 0) return {};
  const auto* note = pointer_to<const std::uint32_t>(area + kNoteOffset);
  return Range::sized(area, note[0] == kExtendedMagic ? note[1] : kLegacySize);
}

// Only `syscall` copies the next instruction's address into rcx and the flags into r11. Testing
// that spares us reading code, which may be execute-only.
static bool last_call_returns_to(const ucontext_t& frame, Address address) {
  constexpr greg_t kResumeFlag = 0x10000;
  const greg_t* saved = frame.uc_mcontext.gregs;
  return address == static_cast<Address>(saved[REG_RCX]) &&
         ((saved[REG_EFL] ^ saved[REG_R11]) & ~kResumeFlag) == 0;
}

bool Context::is_restarting_call() const {
  return last_call_returns_to(frame_, word(REG_RIP) + kCallLength);
}

bool Context::sees_finished_calls() { return true; }

bool Context::has_just_made_call() const { return last_call_returns_to(frame_, word(REG_RIP)); }

void Context::forget_call() const {
  if (has_just_made_call()) word(REG_RCX) = 0;
}

long Context::call_result() const { return static_cast<long>(word(REG_RAX)); }
long Context::call_number() const { return static_cast<long>(word(REG_RAX)); }
void Context::set_call_result(long result) const { word(REG_RAX) = result; }

std::optional<long> Context::evident_call_number() const {
  constexpr std::uint8_t kLoadEax = 0xb8;
  using Code = std::array<std::uint8_t, 5>;
  const auto code = os::read_if_readable<Code>(word(REG_RIP) - kCallLength - sizeof(Code));
  if (!code || (*code)[0] != kLoadEax || (*code)[3] != 0 || (*code)[4] != 0) return std::nullopt;
  return (*code)[1] | (*code)[2] << 8;
}

void Context::interrupt_call() const {
  word(REG_RIP) += kCallLength;
  set_call_result(-EINTR);
}

std::array<Address, 6> Context::call_arguments() const {
  return {word(REG_RDI), word(REG_RSI), word(REG_RDX), word(REG_R10), word(REG_R8), word(REG_R9)};
}

void Context::repeat_call() const {
  word(REG_RIP) -= kCallLength;
  word(REG_RCX) = 0;  // This is no restart: the call has not begun.
}

void Context::detour_call() const {
  word(REG_RCX) = word(REG_RIP);
  word(REG_RIP) = address_of(gleaner_detour);
}

void Context::leave_detour() const {
  const Address at = word(REG_RIP);
  if (at < address_of(gleaner_detour) || at > address_of(gleaner_detour_raised)) return;
  if (at >= address_of(gleaner_detour_lowered) && at < address_of(gleaner_detour_raised)) {
    if (at >= address_of(gleaner_detour_call)) word(REG_RCX) = *pointer_to<Address>(word(REG_RSP));
    word(REG_RSP) += kDetourDepth;
  }
  word(REG_RIP) = word(REG_RCX);
  if (at < address_of(gleaner_detour_called)) repeat_call();
}

Context Context::returning_to() const { return Context(pointer_to(word(REG_RSP))); }

// A frame is the return address, the context, the signal's details and then the vector registers,
// which must stay aligned.
void Context::move_to_interrupted_stack(void (*handler)(int, siginfo_t*, void*), int signal,
                                        siginfo_t* info) const {
  const Range old{address_of(&frame_) - sizeof(Address),
                  std::max(address_of(info + 1), vector_registers().end)};
  const Address shift = align_down(stack_floor() - old.end, 64);
  std::memmove(pointer_to(old.start + shift), pointer_to(old.start), old.size());
  auto* moved = pointer_to<ucontext_t>(address_of(&frame_) + shift);
  if (const Address vectors = address_of(frame_.uc_mcontext.fpregs); vectors != 0) {
    moved->uc_mcontext.fpregs = pointer_to<_libc_fpstate>(vectors + shift);
  }
  asm volatile("mov %0, %%rsp\njmp *%1"
               :
               : "r"(old.start + shift), "r"(handler), "D"(signal), "S"(address_of(info) + shift),
                 "d"(moved)
               : "memory");
  __builtin_unreachable();
}

void Context::resume() const {
  asm volatile("mov %0, %%rsp\njmp gleaner_signal_return" : : "r"(&frame_) : "memory");
  __builtin_unreachable();
}

// We have no long doubles, so the x87 unit's modes do not matter.
DefaultArithmetic::DefaultArithmetic() {
  constexpr std::uint32_t kAllMasked = 0x1f80;
  asm volatile("stmxcsr %0\nldmxcsr %1" : "+m"(before_) : "m"(kAllMasked) : "memory");
}

DefaultArithmetic::~DefaultArithmetic() { asm volatile("ldmxcsr %0" : : "m"(before_) : "memory"); }

}  // namespace gleaner::cpu
