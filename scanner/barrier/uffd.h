// The `uffd` barrier: the kernel notes each first write to a page by itself, its own included.
#pragma once

#include <string_view>

namespace gleaner::barrier {

// Proves, once for each collector, that a write to a protected page is seen.
bool uffd_works();
std::string_view why_uffd_fails();

void close_uffd();
void forget_uffd();

}  // namespace gleaner::barrier
