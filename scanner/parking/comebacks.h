// Parked pages that the program has touched after all. Only the collector calls these.
#pragma once

#include <cstdint>

#include "lib/base/address.h"

namespace gleaner::parking {

// Finds some of them, and makes their blocks ordinary again. Its cost is bounded, however much is
// parked: each call looks further on. A cycle calls it before it marks.
void welcome_comebacks(std::uint64_t cycle);

// Memory that came back is probably in use through a hidden pointer. It is left alone for longer
// each time.
bool is_spared(Address address, std::uint64_t cycle);

}  // namespace gleaner::parking
