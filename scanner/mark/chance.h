// Tells the pointers that random bytes spell by chance. A GiB of them hits any 128 KiB of the heap
// about once, and so would keep most large leaks.
//
// Six bytes are taken for chance only if they lead deep into a block, are not a plain aligned word,
// and lie in a cache line that looks random.
#pragma once

#include <span>

#include "lib/os/pointer_filter.h"
#include "scanner/mark/mark_table.h"

namespace gleaner::scanner {

// Any six bytes that lead to a block's first so many count. A GiB of random bytes then keeps one
// leaked block in 500.
inline constexpr std::size_t kShallow = 256;

// Removes those from `pointers`, which the filter found in `lines`, and returns the new end.
Address* drop_chance_pointers(const MarkTable& table, std::span<const cpu::Line> lines,
                              std::span<Address> pointers);

}  // namespace gleaner::scanner
