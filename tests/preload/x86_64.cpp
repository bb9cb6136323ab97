// cpu.h, for x86-64.
#include "tests/preload/cpu.h"
#include "tests/preload/scenario.h"

extern "C" Holder::Function hold_in_saved_registers, hold_in_scratch_registers, hold_in_red_zone,
    hold_in_xmm, hold_in_ymm, hold_in_zmm;

asm(R"(
  .pushsection .text
  .macro spin
    movl $1, (%rsi)
  1:pause
    cmpl $1, (%rsi)
    je 1b
  .endm
  .macro load instruction, size, registers:vararg
    .irp register, \registers
      \instruction (%rdi), %\register
      add $\size, %rdi
    .endr
  .endm

hold_in_saved_registers:
  .irp register, rbx, rbp, r12, r13, r14, r15
    push %\register
  .endr
  load mov, 8, rbx, rbp, r12, r13, r14, r15
  mov %rsi, %rdi
  movl $1, (%rdi)
1:mov $202, %eax  # futex(state, FUTEX_WAIT, 1, NULL)
  xor %esi, %esi
  mov $1, %edx
  xor %r10d, %r10d
  syscall
  cmpl $1, (%rdi)
  je 1b
  .irp register, r15, r14, r13, r12, rbp, rbx
    pop %\register
  .endr
  ret

hold_in_scratch_registers:
  load mov, 8, rax, rcx, rdx, r8, r9, r10, r11
  spin
  ret

hold_in_red_zone:
  lea -128(%rsp), %rdx
1:mov (%rdi), %rax
  mov %rax, (%rdx)
  add $8, %rdi
  add $8, %rdx
  cmp %rsp, %rdx
  jne 1b
  xor %eax, %eax
  spin
  ret

hold_in_xmm:
  load movdqu, 16, xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7
  load movdqu, 16, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15
  spin
  ret

hold_in_ymm:
  load vmovdqu, 32, ymm0, ymm3, ymm5, ymm7, ymm8, ymm11, ymm13, ymm15
  spin
  vzeroupper
  ret

hold_in_zmm:
  load vmovdqu64, 64, zmm1, zmm15, zmm16, zmm31
  spin
  vzeroupper
  ret

  .globl call_on_stack
call_on_stack:
  push %rbp
  mov %rsp, %rbp
  mov %rdi, %rsp
  call *%rsi
  mov %rbp, %rsp
  pop %rbp
  ret
  .popsection
)");

const Holder kSavedRegisters{hold_in_saved_registers, 6};
const Holder kScratchRegisters{hold_in_scratch_registers, 7};
const Holder kRedZone{hold_in_red_zone, 16};

void for_each_vector_holder(void (*visit)(Holder)) {
  visit({hold_in_xmm, 32});
  if (__builtin_cpu_supports("avx")) visit({hold_in_ymm, 32});
  if (__builtin_cpu_supports("avx512f")) visit({hold_in_zmm, 32});
}

long inline_call(long number, std::array<long, 6> with) {
  asm volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9; syscall"
               : "+a"(number)
               : "D"(with[0]), "S"(with[1]), "d"(with[2]), "m"(with[3]), "m"(with[4]), "m"(with[5])
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return number;
}

void set_call_result(void* context, long result) {
  static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RAX] = result;
}

void write_function(unsigned char* code, int value) {
  code[0] = 0xb8;  // mov $value, %eax
  memcpy(code + 1, &value, 4);
  code[5] = 0xc3;  // ret
}
