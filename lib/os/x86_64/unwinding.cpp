#include "lib/os/x86_64/unwinding.h"

asm(R"(
  .pushsection .text
  .globl gleaner_call_on_stack
  .hidden gleaner_call_on_stack
  .type gleaner_call_on_stack, @function
gleaner_call_on_stack:
  .cfi_startproc
  push %rbp
  .cfi_def_cfa_offset 16
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rdx, %rsp
  call *%rsi
  leave
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
  .size gleaner_call_on_stack, .-gleaner_call_on_stack
  .popsection
)");
