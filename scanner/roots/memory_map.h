// The program's mappings: everything in /proc/self/maps that is not gleaner's.
#pragma once

#include <optional>
#include <string_view>

#include "lib/os/table.h"

namespace gleaner::roots {

struct Mapping {
  Range memory;
  bool readable = false;
  bool writable = false;
  bool shared = false;
  bool of_file = false;
  bool of_memory = false;  // Shared, with no disk behind it.
  bool main_stack = false;
  // Devices, the kernel's own pages, and files that are only read.
  bool holds_no_pointers = false;
  // Through it the kernel may write to memory at any time, and hold the only pointer to a block.
  bool asynchronous_io = false;
  bool ring_requests = false;  // The part of a ring that holds its submission entries.
  std::uint64_t inode = 0;

  bool operator==(const Mapping&) const = default;
};

std::optional<Mapping> parse_mapping(std::string_view line);

// Only the collector uses one.
class MemoryMap {
 public:
  // With `learn_custom_pages`, any heap page that is not writable is taken for the program's doing.
  [[nodiscard]] bool read(bool learn_custom_pages);

  [[nodiscard]] const Mapping* begin() const { return mappings_.begin(); }
  [[nodiscard]] const Mapping* end() const { return mappings_.end(); }
  [[nodiscard]] const Mapping* find(Address address) const;

 private:
  bool query();
  bool parse_listing(bool learn_custom_pages);

  os::List<Mapping> mappings_{std::size_t{1} << 24};
};

struct MappingCounts {
  std::size_t limit = 0;   // vm.max_map_count
  std::size_t in_use = 0;  // By the whole process.
  std::size_t in_heap = 0;
};

// As of the last read with `learn_custom_pages`, when the barrier had split none.
MappingCounts mapping_counts();

inline std::size_t spare_mappings() {
  const MappingCounts counts = mapping_counts();
  return minus_or_zero(counts.limit, counts.in_use);
}

}  // namespace gleaner::roots
