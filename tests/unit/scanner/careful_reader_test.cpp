#include "scanner/roots/careful_reader.h"

#include <doctest/doctest.h>
#include <sys/mman.h>

#include <utility>

#include "scanner/world/process_files.h"

namespace gleaner::roots {
namespace {

using world::process_files;

TEST_CASE("a protected page that the kernel will not read by force is not taken for empty") {
  REQUIRE(process_files.open());
  void* page = mmap(nullptr, kPageSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // As /proc/self/mem does there, this opens and then gives nothing.
  const os::OpenFile unforced("/dev/null");
  const os::File usual = std::exchange(process_files.memory, unforced);
  const auto ignore = [](Range) {};
  CarefulReader reader(ignore);

  reader.read(Range::sized(address_of(page), kPageSize));

  CHECK_FALSE(reader.finish());
  process_files.memory = usual;
  munmap(page, kPageSize);
}

}  // namespace
}  // namespace gleaner::roots
