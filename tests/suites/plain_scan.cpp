#include "tests/suites/plain_scan.h"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace {

using gleaner::address_of;
using gleaner::pointer_to;

constexpr std::size_t kMostBlocks = 64 << 20;

// gleaner maps its heap and its tables here, far from anything that the kernel places.
constexpr Range kGleanersZone{0x4000'0000'0000, 0x5400'0000'0000};

Range gleaners_data() {
  Range data;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* result) {
        if (strstr(object->dlpi_name, "libgleaner") == nullptr) return 0;
        for (int i = 0; i < object->dlpi_phnum; ++i) {
          const auto& segment = object->dlpi_phdr[i];
          if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
          *static_cast<Range*>(result) =
              Range::sized(object->dlpi_addr + segment.p_vaddr, segment.p_memsz);
        }
        return 1;
      },
      &data);
  return data;
}

template <typename Visit>
void for_each_writable_mapping(Visit visit) {
  static std::array<char, 4 << 20> text;
  const int file = open("/proc/self/maps", O_RDONLY);
  std::size_t length = 0;
  for (ssize_t got = 0; (got = read(file, &text[length], text.size() - 1 - length)) > 0;) {
    length += got;
  }
  close(file);
  if (length == 0 || length == text.size() - 1) abort();
  for (char* line = text.data(); line < &text[length]; line = strchr(line, '\n') + 1) {
    const Address start = strtoull(line, &line, 16);
    const Address end = strtoull(line + 1, &line, 16);
    if (strncmp(line, " rw", 3) == 0) visit(Range{start, end});
  }
}

class Scan {
 public:
  explicit Scan(BlockTable& table) : table_(table) {
    table.for_each([&](std::size_t index) {
      if (count_ == kMostBlocks || !kGleanersZone.contains(table.memory_of(index).start)) abort();
      table[index].reached = 0;
      starts_[count_++] = index;
    });
  }
  ~Scan() { munmap(starts_, own_memory().size()); }
  Scan(const Scan&) = delete;
  Scan& operator=(const Scan&) = delete;

  void from_roots(Address stack_pointer) {
    const std::array left_out{kGleanersZone, gleaners_data(), table_.own_memory(), own_memory()};
    for_each_writable_mapping([&](Range mapping) {
      if (mapping.contains(stack_pointer)) mapping.start = stack_pointer;
      for (Address at = mapping.start; at < mapping.end;) {
        const auto* gap =
            std::ranges::find_if(left_out, [&](Range range) { return range.contains(at); });
        if (gap == left_out.end()) follow(*pointer_to<Address>(at));
        at = gap == left_out.end() ? at + sizeof at : gleaner::align_up(gap->end, sizeof at);
      }
    });
    while (waiting_count_ > 0) {
      const Range block = table_.memory_of(waiting_[--waiting_count_]);
      for (Address at = block.start; at + sizeof at <= block.end; at += sizeof at) {
        follow(*pointer_to<Address>(at));
      }
    }
  }

 private:
  void follow(Address word) {
    const std::size_t granule = table_.index_of(word);
    if (granule >= BlockTable::kMostGranules) return;
    const std::uint32_t* after = std::upper_bound(starts_, starts_ + count_, granule);
    if (after == starts_) return;
    const std::uint32_t index = after[-1];
    if (table_[index].reached || !table_.memory_of(index).contains(word)) return;
    table_[index].reached = 1;
    waiting_[waiting_count_++] = index;
  }

  [[nodiscard]] Range own_memory() const {
    return {address_of(starts_), address_of(waiting_ + kMostBlocks)};
  }

  BlockTable& table_;
  std::uint32_t* starts_ = map_zeros<std::uint32_t>(2 * kMostBlocks);
  std::uint32_t* waiting_ = starts_ + kMostBlocks;
  std::size_t count_ = 0;
  std::size_t waiting_count_ = 0;
};

[[gnu::noinline]] void scan_from_callers_frame(BlockTable& table) {
  Scan(table).from_roots(address_of(__builtin_frame_address(0)));
}

}  // namespace

void mark_reachable(BlockTable& table) {
  __builtin_unwind_init();  // Puts the callee-saved registers in this frame.
  scan_from_callers_frame(table);
  asm volatile("");  // A tail call would take them out again.
}
