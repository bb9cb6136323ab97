#include "scanner/encodings.h"

namespace gleaner::scanner {

Address* find_encoded(Range, Address, std::size_t, const MarkTable&, Address* found) {
  return found;
}

}  // namespace gleaner::scanner
