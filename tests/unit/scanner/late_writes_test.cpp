#include "scanner/parking/late_writes.h"

#include <doctest/doctest.h>
#include <sys/mman.h>

#include <cstring>
#include <vector>

#include "lib/os/memory.h"

namespace gleaner::parking {
namespace {

TEST_CASE("a write that falls between the last look and the swap is kept") {
  constexpr std::size_t kSize = 3 * kMiB;  // More than a pipe holds.
  auto* bytes = static_cast<char*>(
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::vector<char> copy(kSize);
  std::vector<char> expected = copy;
  std::size_t swapped = 0;

  swap_keeping_late_writes(Range::sized(address_of(bytes), kSize), copy.data(),
                           [&](Range pages, const char* from) {
                             const std::size_t first = from - copy.data();
                             const std::size_t last = first + pages.size() - 1;
                             bytes[first] = expected[first] = 'a';
                             bytes[last] = 'b';
                             REQUIRE(os::map_over(pages));
                             bytes[last] = expected[last] = 'c';
                             swapped += pages.size();
                             return true;
                           });

  CHECK(swapped == kSize);
  CHECK(std::memcmp(bytes, expected.data(), kSize) == 0);
  munmap(bytes, kSize);
}

}  // namespace
}  // namespace gleaner::parking
