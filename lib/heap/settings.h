// Why pages are custom, so that they need not stay so once the program has undone its settings.
//
// Invariant [secrets-stay-custom]: bytes that the program has locked, or kept from dumps or
// children, are secret until it undoes that while they are zeros. A free does not end it, since the
// slot's next block inherits them. Their page stays custom, and so off the disk.
#pragma once

#include <cstdint>

#include "lib/base/address.h"

namespace gleaner::heap {

enum class Setting : std::uint8_t {
  kProtection = 1,
  kLasting = 2,  // Nothing undoes it but the end of the span.
  // These make secrets.
  kLock = 4,
  kNoDump = 8,
  kNoFork = 16,
  kWipeOnFork = 32,
};

// For any thread. `memory` is the very bytes that the program named, and may lie anywhere.
// The first comes before its pages become custom, and the second after the kernel has agreed.
void note_setting(Range memory, Setting setting);
void note_undone(Range memory, Setting setting);

// For pages that have been mapped afresh, and are in no span.
void forget_settings(Range pages);

// For the collector, between cycles: pages with no setting and no secret left cease to be custom.
void take_back_plain_pages();

}  // namespace gleaner::heap
