// cpu.h, for aarch64.
#include <sys/auxv.h>
#include <sys/prctl.h>

#include "tests/preload/cpu.h"
#include "tests/preload/scenario.h"

extern "C" Holder::Function hold_in_saved_registers, hold_in_scratch_registers, hold_in_neon,
    hold_in_sve;

asm(R"(
  .pushsection .text
  .arch_extension sve
  .balign 4
  // The linker gets the address of a local symbol wrong if it is taken through the GOT.
  .globl hold_in_saved_registers, hold_in_scratch_registers, hold_in_neon, hold_in_sve
  .macro spin
    mov w0, #1
    stlr w0, [x1]
  1:ldar w0, [x1]
    cmp w0, #1
    b.eq 1b
  .endm
  .macro load size, registers:vararg
    .irp register, \registers
      ldr \register, [x0], #\size
    .endr
  .endm

hold_in_saved_registers:
  .irp register, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29, x30
    str \register, [sp, #-16]!
    load 8, \register
  .endr
  mov x4, x1
  mov w2, #1
  stlr w2, [x4]
1:mov x8, #98  // futex(state, FUTEX_WAIT, 1, NULL)
  mov x0, x4
  mov x1, xzr
  mov x3, xzr
  svc #0
  ldar w0, [x4]
  cmp w0, #1
  b.eq 1b
  .irp register, x30, x29, x28, x27, x26, x25, x24, x23, x22, x21, x20, x19
    ldr \register, [sp], #16
  .endr
  ret

hold_in_scratch_registers:
  load 8, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11, x12, x13, x14, x15, x16, x17, x18
  spin
  ret

hold_in_neon:
  load 16, q0, q1, q2, q3, q4, q5, q6, q7, q16, q17, q18, q19, q28, q29, q30, q31
  spin
  ret

hold_in_sve:
  ldr z31, [x0]
  spin
  ret

  .globl call_on_stack
call_on_stack:
  stp x29, x30, [sp, #-16]!
  mov x29, sp
  mov sp, x0
  blr x1
  mov sp, x29
  ldp x29, x30, [sp], #16
  ret
  .popsection
)");

namespace {

// The longest vectors outgrow the usual signal frame.
std::size_t pointers_in_longest_vector() {
  if ((getauxval(AT_HWCAP) & HWCAP_SVE) == 0) return 0;
  const int usual = prctl(PR_SVE_GET_VL);
  const int longest = prctl(PR_SVE_SET_VL, SVE_VL_MAX);
  CHECK(longest > 0 && prctl(PR_SVE_SET_VL, usual) == usual);
  return (longest & PR_SVE_VL_LEN_MASK) / sizeof(char*);
}

void hold_in_longest_vectors(char* const* pointers, std::atomic<int>* state) {
  CHECK(prctl(PR_SVE_SET_VL, SVE_VL_MAX) > 0);
  hold_in_sve(pointers, state);
}

}  // namespace

const Holder kSavedRegisters{hold_in_saved_registers, 12};
const Holder kScratchRegisters{hold_in_scratch_registers, 17};

void for_each_vector_holder(void (*visit)(Holder)) {
  visit({hold_in_neon, 32});
  if (const std::size_t count = pointers_in_longest_vector(); count != 0) {
    visit({hold_in_longest_vectors, count});
  }
}

long inline_call(long number, std::array<long, 6> with) {
  register long result asm("x0");
  asm volatile("mov x8, %1\nldp x0, x1, [%2]\nldp x2, x3, [%2, #16]\nldp x4, x5, [%2, #32]\nsvc #0"
               : "=&r"(result)
               : "r"(number), "r"(with.data())
               : "x1", "x2", "x3", "x4", "x5", "x8", "memory");
  return result;
}

void set_call_result(void* context, long result) {
  static_cast<ucontext_t*>(context)->uc_mcontext.regs[0] = result;
}

void write_function(unsigned char* code, int value) {
  // ldr w0, the word after the next; ret
  const std::uint32_t words[] = {0x18000040, 0xd65f03c0, static_cast<std::uint32_t>(value)};
  memcpy(code, words, sizeof words);
  __builtin___clear_cache(code, code + sizeof words);
}
