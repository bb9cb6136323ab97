#include "lib/os/aarch64/unwinding.h"

#include "lib/base/relaxed.h"
#include "lib/os/elf_image.h"

asm(R"(
  .pushsection .text
  .balign 4
  .globl gleaner_call_on_stack
  .hidden gleaner_call_on_stack
  .type gleaner_call_on_stack, %function
gleaner_call_on_stack:
  .cfi_startproc
  stp x29, x30, [sp, #-16]!
  .cfi_def_cfa_offset 16
  .cfi_offset x29, -16
  .cfi_offset x30, -8
  mov x29, sp
  .cfi_def_cfa_register x29
  mov sp, x2
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], #16
  .cfi_def_cfa sp, 0
  .cfi_restore x29
  .cfi_restore x30
  ret
  .cfi_endproc
  .size gleaner_call_on_stack, .-gleaner_call_on_stack
  .popsection
)");

namespace gleaner::cpu {
namespace {

// Ours, if the kernel has none.
Address find_kernel_restorer() {
  const Address restorer = os::find_in_vdso("__kernel_rt_sigreturn");
  return restorer != 0 ? restorer : reinterpret_cast<Address>(gleaner_signal_return);
}

}  // namespace

bool is_signal_return(Address code) {
  static constinit Relaxed<Address> kernel_restorer;
  if (kernel_restorer.get() == 0) kernel_restorer.set(find_kernel_restorer());
  return code == kernel_restorer.get() || code == reinterpret_cast<Address>(gleaner_signal_return);
}

}  // namespace gleaner::cpu
