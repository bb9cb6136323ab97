#include "lib/sampling/walker.h"

#include <array>

#include "lib/os/table.h"
#include "lib/sampling/unwinder.h"

namespace gleaner::sampling {
namespace {

using Kind = FrameRule::Kind;

struct KnownRule {
  Frame frame;
  FrameRule rule;
};

// More would save only the largest programs from learning a rule again.
constexpr std::size_t kMostRules = 8192;
using RuleSet = std::array<std::uint16_t, 4>;

// Samples are rare, so each finds the caches cold. Rules lie in the order of their learning, which
// keeps those of one stack together, and the oldest gives way.
constinit os::Table<KnownRule> rules{kMostRules};
constinit std::size_t rules_learnt = 0;
constinit std::array<RuleSet, kMostRules / 4> rules_by_hash{};
constinit std::array<Frame, kMostFrames> frames;

// The call, and not what follows it, which may be another function.
Address call_before(Address return_address) { return return_address - 1; }

FrameRule rule_for(const Exclusive& exclusive, Address return_address, const Placement& place) {
  if (!rules.ensure(kMostRules)) return {};
  const Frame frame(place.module, return_address - place.bias);
  RuleSet& set = rules_by_hash[mix(0, frame.word()) % rules_by_hash.size()];
  for (const std::uint16_t index : set) {
    if (rules[index].frame == frame) return rules[index].rule;
  }
  std::shift_right(set.begin(), set.end(), 1);
  set[0] = rules_learnt++ % kMostRules;
  rules[set[0]] = {frame, learn_rule(exclusive, call_before(return_address), place.unwind_tables)};
  return rules[set[0]].rule;
}

// Returns false at the end of the stack.
bool step(const FrameRule& rule, cpu::FrameRegisters& registers, CheckedMemory& memory) {
  // Further up, the register is more likely a pointer to something else than a frame pointer.
  constexpr std::size_t kLargestGuessedFrame = 64 * kKiB;
  if (rule.kind == Kind::kEnd ||
      (rule.kind == Kind::kGuess && registers.base - registers.stack > kLargestGuessedFrame)) {
    return false;
  }
  std::array<Address, FrameRule::kFirstLoad + FrameRule::kMostLoads> values{registers.stack,
                                                                            registers.base};
  const auto total = [&](FrameRule::Sum sum) { return values[sum.value] + sum.offset; };
  for (std::size_t index = 0; index < rule.load_count; ++index) {
    const std::optional<Address> loaded = memory.read(total(rule.loads[index]));
    if (!loaded) return false;
    values[FrameRule::kFirstLoad + index] = *loaded;
  }
  const Address before = registers.stack;
  // An interrupted instruction is given the look of a return address.
  registers = {
      cpu::without_signature(total(rule.instruction)) + (rule.kind == Kind::kSignal ? 1 : 0),
      total(rule.stack), total(rule.base)};
  return registers.stack != before && registers.instruction >= kPageSize &&
         registers.instruction <= cpu::kHighestAddress;
}

// Our own frames keep no frame pointer. The first word above them that points into another module's
// code is most likely the return address of malloc.
cpu::FrameRegisters guess_caller(const Exclusive& exclusive, Range hidden, CheckedMemory& memory) {
  constexpr std::size_t kMostOwnStack = 2 * kKiB;
  const cpu::FrameRegisters own = exclusive.caller;
  for (Address at = own.stack; at < own.stack + kMostOwnStack; at += sizeof(Address)) {
    const Address word = memory.read(at).value_or(0);
    if (hidden.contains(word) || !locate(exclusive, word, memory)) continue;
    const auto code = memory.read<cpu::CodeBeforeReturn>(word - sizeof(cpu::CodeBeforeReturn));
    if (code && cpu::ends_in_call(*code)) return {word, at + sizeof(Address), 0};
  }
  return {};
}

}  // namespace

std::span<const Frame> walk_stack(const Exclusive& exclusive, Range hidden) {
  CheckedMemory memory;
  memory.vouch_for(exclusive.caller.stack);
  const bool has_rules = has_unwinder(exclusive);
  cpu::FrameRegisters registers =
      has_rules ? exclusive.caller : guess_caller(exclusive, hidden, memory);
  std::optional<Placement> place;
  std::size_t depth = 0;
  for (std::size_t steps = 0;
       registers.instruction != 0 && depth < kMostFrames && steps < 2 * kMostFrames; ++steps) {
    const Address at = registers.instruction;
    if (!place || !place->memory.contains(call_before(at))) {
      place = locate(exclusive, call_before(at), memory);
    }
    if (!hidden.contains(at)) {
      frames[depth++] = place ? Frame(place->module, at - place->bias) : Frame(at);
    }
    if (!has_rules) break;
    const FrameRule rule = cpu::is_signal_return(at) ? kFromSignalFrame
                           : place                   ? rule_for(exclusive, at, *place)
                                                     : kByFramePointer;
    if (!step(rule, registers, memory)) break;
  }
  return {frames.data(), depth};
}

void forget_rules() { rules.wipe(); }

}  // namespace gleaner::sampling
