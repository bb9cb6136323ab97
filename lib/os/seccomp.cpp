#include "lib/os/seccomp.h"

#include <array>
#include <cstring>
#include <optional>

#include "lib/os/file.h"

namespace gleaner::os {
namespace {

using Word = std::uint32_t;

std::optional<Word> calculate(unsigned operation, Word left, Word right) {
  // clang-format off
  switch (operation) {
    case BPF_ADD: return left + right;
    case BPF_SUB: return left - right;
    case BPF_MUL: return left * right;
    case BPF_DIV: return right != 0 ? std::optional(left / right) : std::nullopt;
    case BPF_AND: return left & right;
    case BPF_OR:  return left | right;
    case BPF_XOR: return left ^ right;
    case BPF_LSH: return left << right % 32;
    case BPF_RSH: return left >> right % 32;
    case BPF_NEG: return -left;
    default:      return std::nullopt;
  }
  // clang-format on
}

Word jump_length(const sock_filter& step, Word left, Word right) {
  // clang-format off
  switch (BPF_OP(step.code)) {
    case BPF_JEQ:  return left == right ? step.jt : step.jf;
    case BPF_JGT:  return left > right ? step.jt : step.jf;
    case BPF_JGE:  return left >= right ? step.jt : step.jf;
    case BPF_JSET: return (left & right) != 0 ? step.jt : step.jf;
    default:       return step.k;
  }
  // clang-format on
}

bool is_out_of_bounds(const sock_filter& step) {
  const unsigned kind = BPF_CLASS(step.code);
  const bool loads = kind == BPF_LD || kind == BPF_LDX;
  if (loads && BPF_MODE(step.code) == BPF_ABS)
    return step.k >= sizeof(seccomp_data) || step.k % sizeof(Word) != 0;
  const bool uses_cell =
      kind == BPF_ST || kind == BPF_STX || (loads && BPF_MODE(step.code) == BPF_MEM);
  return uses_cell && step.k >= BPF_MEMWORDS;
}

}  // namespace

std::uint32_t run_filter(std::span<const sock_filter> program, const seccomp_data& call) {
  std::array<Word, sizeof call / sizeof(Word)> data{};
  std::memcpy(data.data(), &call, sizeof call);
  std::array<Word, BPF_MEMWORDS> scratch{};
  Word accumulator = 0;
  Word index = 0;
  for (std::size_t next = 0; next < program.size(); ++next) {
    const sock_filter& step = program[next];
    const Word operand = BPF_SRC(step.code) == BPF_X ? index : step.k;
    if (is_out_of_bounds(step)) break;
    Word& cell = scratch[step.k % scratch.size()];
    switch (BPF_CLASS(step.code)) {
      case BPF_LD:
      case BPF_LDX: {
        Word value = step.k;
        if (BPF_MODE(step.code) == BPF_ABS) value = data[step.k / sizeof(Word) % data.size()];
        if (BPF_MODE(step.code) == BPF_MEM) value = cell;
        if (BPF_MODE(step.code) == BPF_LEN) value = sizeof call;
        (BPF_CLASS(step.code) == BPF_LD ? accumulator : index) = value;
        break;
      }
      case BPF_ST:
      case BPF_STX:
        cell = BPF_CLASS(step.code) == BPF_ST ? accumulator : index;
        break;
      case BPF_ALU: {
        const std::optional<Word> result = calculate(BPF_OP(step.code), accumulator, operand);
        if (!result) return SECCOMP_RET_KILL_PROCESS;
        accumulator = *result;
        break;
      }
      case BPF_JMP:
        next += jump_length(step, accumulator, operand);
        break;
      case BPF_RET:
        return BPF_RVAL(step.code) == BPF_A ? accumulator : step.k;
      default:
        BPF_MISCOP(step.code) == BPF_TAX ? index = accumulator : accumulator = index;
    }
  }
  return SECCOMP_RET_KILL_PROCESS;
}

static std::optional<std::uint64_t> filter_mode() {
  return OpenFile(File::open_own("status")).number_after("Seccomp:");
}

bool is_filtered() { return filter_mode().value_or(0) != 0; }

bool may_make_unusual_calls() {
  enum class Seen : std::uint8_t { kNotYet, kFilter, kNoFilter };
  static constinit Relaxed<Seen> seen;
  if (filter_is_known.get()) return true;
  if (seen.get() == Seen::kNotYet) seen.set(filter_mode() == 0 ? Seen::kNoFilter : Seen::kFilter);
  return seen.get() == Seen::kNoFilter;
}

}  // namespace gleaner::os
