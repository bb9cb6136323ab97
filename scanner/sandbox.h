// Keeps a seccomp filter from killing the process for a call of ours.
#pragma once

#include "lib/base/address.h"

namespace gleaner::scanner {

// What may go on. A call that merely fails is no obstacle: that is handled where it is made.
struct FilterVerdict {
  bool collector = false;
  bool uffd = false;
  bool call_traps = false;
  bool huge_page_advice = false;
};

// For a filter that the program is about to install: the address of its sock_fprog, or 0 for
// strict mode.
FilterVerdict judge_filter(Address program);

// Once it is installed. Filters only ever add up.
void obey(const FilterVerdict& verdict);

}  // namespace gleaner::scanner
