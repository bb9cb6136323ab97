// How to get from a frame's registers to its caller's, at one instruction.
#pragma once

#include <array>
#include <cstdint>

#include "lib/os/cpu.h"

namespace gleaner::sampling {

// A few loads, and the three results. Values are numbered: the stack pointer, the frame pointer,
// and then each load's.
struct FrameRule {
  static constexpr std::uint32_t kStack = 0;
  static constexpr std::uint32_t kBase = 1;
  static constexpr std::uint32_t kFirstLoad = 2;
  static constexpr std::size_t kMostLoads = 4;
  static constexpr std::int32_t kLargestOffset = (1 << 27) - 1;

  struct Sum {
    std::uint32_t value : 4;
    std::int32_t offset : 28;
  };

  enum class Kind : std::uint8_t {
    kEnd,     // The outermost frame, or one that cannot be followed.
    kCall,    // The result is a return address.
    kSignal,  // The result is an instruction that has yet to run, perhaps on another stack.
    kGuess,   // There is no unwind table, so a frame pointer is assumed.
  };

  Kind kind;
  std::uint8_t load_count;
  std::array<Sum, kMostLoads> loads;
  Sum instruction;
  Sum stack;
  Sum base;
};

inline constexpr FrameRule kByFramePointer{.kind = FrameRule::Kind::kGuess,
                                           .load_count = 2,
                                           .loads{{{FrameRule::kBase, 8}, {FrameRule::kBase, 0}}},
                                           .instruction{FrameRule::kFirstLoad, 0},
                                           .stack{FrameRule::kBase, 16},
                                           .base{FrameRule::kFirstLoad + 1, 0}};

inline constexpr FrameRule kFromSignalFrame{
    .kind = FrameRule::Kind::kSignal,
    .load_count = 3,
    .loads{{{FrameRule::kStack, cpu::kPlacesInSignalFrame.instruction},
            {FrameRule::kStack, cpu::kPlacesInSignalFrame.stack},
            {FrameRule::kStack, cpu::kPlacesInSignalFrame.base}}},
    .instruction{FrameRule::kFirstLoad, 0},
    .stack{FrameRule::kFirstLoad + 1, 0},
    .base{FrameRule::kFirstLoad + 2, 0}};

}  // namespace gleaner::sampling
