#include "scanner/roots/memory_map.h"

#include <linux/io_uring.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

#include "lib/base/fields.h"
#include "lib/heap/page_heap.h"
#include "lib/heap/page_set.h"
#include "lib/os/elf_image.h"
#include "scanner/world/process_files.h"

extern "C" void* __libc_stack_end;

namespace gleaner::roots {
namespace {

using world::process_files;

constinit MappingCounts counts;

bool is_device(std::string_view name) {
  return name.starts_with("/dev/") && !name.starts_with("/dev/zero") &&
         !name.starts_with("/dev/shm/") && !name.starts_with("/dev/hugepages/");
}

bool is_shared_memory(std::string_view name) {
  return name.starts_with("/dev/") || name.starts_with("/memfd:") || name.starts_with("/SYSV") ||
         name.starts_with("[anon_shmem:") || name.starts_with("anon_inode:") ||
         name.starts_with("/[aio]");
}

void classify(Mapping& mapping, std::uint64_t offset, std::string_view name) {
  mapping.of_file = mapping.inode != 0;
  mapping.of_memory = is_shared_memory(name);
  // Older kernels give that name to the stack of the thread whose listing this is.
  mapping.main_stack = name == "[stack]" || mapping.memory.contains(address_of(__libc_stack_end));
  mapping.asynchronous_io = name.starts_with("anon_inode:[io_uring]") || name.starts_with("/[aio]");
  mapping.ring_requests = mapping.asynchronous_io && offset == IORING_OFF_SQES;
  mapping.holds_no_pointers = is_device(name) || name.starts_with("[v") || name == "[uprobes]" ||
                              name.starts_with("anon_inode:") ||
                              (mapping.shared && !mapping.writable && !is_shared_memory(name));
}

// A library is laid out for the CPU's largest pages, and the loader leaves what follows its code
// inaccessible. A process that has changed its user could not read that, and would never collect.
bool is_gap_in_library(const Mapping& mapping, const Mapping& before) {
  return cpu::kLargestPageSize > kPageSize && mapping.memory.size() < 2 * cpu::kLargestPageSize &&
         mapping.of_file && !mapping.readable && !mapping.writable && !mapping.shared &&
         before.inode == mapping.inode && before.memory.end == mapping.memory.start &&
         before.readable && !before.writable;
}

std::size_t limit_on_mappings() {
  constexpr std::size_t kUsualLimit = 65530;
  const os::OpenFile limit("sys/vm/max_map_count", O_RDONLY, process_files.proc);
  return limit.number_after("").value_or(kUsualLimit);
}

// The PROCMAP_QUERY interface of Linux 6.11, which the build machine's headers may lack.
struct Query {
  enum : std::uint64_t { kReadable = 1, kWritable = 2, kShared = 8, kCoveringOrNext = 16 };
  std::uint64_t size = sizeof(Query);
  std::uint64_t flags = kCoveringOrNext;
  Address address = 0;
  Range memory{};
  std::uint64_t access = 0;
  std::uint64_t page_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  std::uint64_t device = 0;
  std::uint32_t name_size = 0;
  std::uint32_t build_id_size = 0;
  Address name = 0;
  Address build_id = 0;
};

// The metadata, the heap's extents and the library's own data, in address order.
struct OwnMemory {
  OwnMemory() {
    add(os::metadata_zone());
    heap::page_heap.for_each_extent([&](Range extent) { add(extent); });
    add(os::ElfImage::own().segment_with(PF_W).widened_to(kPageSize));
    std::sort(ranges.begin(), ranges.begin() + count,
              [](Range one, Range other) { return one.start < other.start; });
  }
  void add(Range range) {
    if (!range.empty() && count < ranges.size()) ranges[count++] = range;
  }

  // The kernel merges our mappings with the program's where they touch.
  template <typename Visit>
  void for_each_other(Range memory, Visit visit) const {
    for (std::size_t index = 0; index < count && !memory.empty(); ++index) {
      const Range ours = ranges[index].within(memory);
      if (ours.empty()) continue;
      if (ours.start > memory.start) visit(Range{memory.start, ours.start});
      memory.start = ours.end;
    }
    if (!memory.empty()) visit(memory);
  }

  [[nodiscard]] Address first_other_from(Address address) const {
    for (std::size_t index = 0; index < count; ++index) {
      if (ranges[index].contains(address)) address = ranges[index].end;
    }
    return address;
  }

  // Room for one extent more than the page heap has holes, and for the other two.
  std::array<Range, 72> ranges{};
  std::size_t count = 0;
};

}  // namespace

std::optional<Mapping> parse_mapping(std::string_view line) {
  Fields fields(line);
  Mapping mapping;
  mapping.memory.start = fields.number(16);
  mapping.memory.end = fields.number(16);
  const std::string_view access = fields.word();
  if (mapping.memory.empty() || access.size() != 4) return std::nullopt;
  mapping.readable = access[0] == 'r';
  mapping.writable = access[1] == 'w';
  mapping.shared = access[3] == 's';
  const std::uint64_t offset = fields.number(16);
  mapping.inode = fields.skip(1).number();
  classify(mapping, offset, fields.rest());
  return mapping;
}

// Steps over the heap, which parking may have split into thousands of mappings.
bool MemoryMap::query() {
  mappings_.clear();
  const OwnMemory own;
  std::array<char, kPageSize> name;
  for (Address next = 0;;) {
    Query query{.address = own.first_other_from(next),
                .name_size = name.size(),
                .name = address_of(name.data())};
    const long error =
        os::call(SYS_ioctl, process_files.maps.number(), _IOWR('f', 17, Query), &query);
    if (error != 0) return error == -ENOENT && next != 0;
    Mapping mapping{.memory = query.memory,
                    .readable = (query.access & Query::kReadable) != 0,
                    .writable = (query.access & Query::kWritable) != 0,
                    .shared = (query.access & Query::kShared) != 0,
                    .inode = query.inode};
    classify(mapping, query.offset, {name.data(), std::max(query.name_size, 1U) - 1});
    bool whole = true;
    own.for_each_other(query.memory, [&](Range part) {
      mapping.memory = part;
      whole &= mappings_.push(mapping);
    });
    if (!whole) return false;
    next = query.memory.end;
  }
}

bool MemoryMap::read(bool learn_custom_pages) {
  if ((learn_custom_pages || !query()) && !parse_listing(learn_custom_pages)) return false;
  for (std::size_t index = 1; index < mappings_.size(); ++index) {
    mappings_[index].holds_no_pointers |= is_gap_in_library(mappings_[index], mappings_[index - 1]);
  }
  return true;
}

bool MemoryMap::parse_listing(bool learn_custom_pages) {
  mappings_.clear();
  MappingCounts seen;
  OwnMemory own;
  Range heap = heap::heap_range();
  bool whole = true;
  const bool read = process_files.maps.for_each_line([&](std::string_view line) {
    ++seen.in_use;
    std::optional<Mapping> mapping = parse_mapping(line);
    if (!mapping) {
      whole = false;
      return;
    }
    // A part that the heap is adding just now passes for a root. It holds only zeros.
    if (heap != heap::heap_range()) {
      heap = heap::heap_range();
      own = OwnMemory();
    }
    if (const Range in_heap = mapping->memory.within(heap); !in_heap.empty()) {
      ++seen.in_heap;
      if (learn_custom_pages && !mapping->writable) whole &= heap::custom_pages.add(in_heap);
    }
    // A mapping that changes as we read may be listed twice.
    if (mappings_.size() > 0) {
      mapping->memory.start = std::max(mapping->memory.start, (end() - 1)->memory.end);
    }
    own.for_each_other(mapping->memory, [&](Range part) {
      mapping->memory = part;
      whole &= mappings_.push(*mapping);
    });
  });
  if (learn_custom_pages) counts = {limit_on_mappings(), seen.in_use, seen.in_heap};
  return read && whole && seen.in_use > 0;
}

const Mapping* MemoryMap::find(Address address) const {
  const Mapping* found = std::partition_point(
      begin(), end(), [&](const Mapping& mapping) { return mapping.memory.end <= address; });
  return found != end() && found->memory.contains(address) ? found : nullptr;
}

MappingCounts mapping_counts() { return counts; }

}  // namespace gleaner::roots
