#include "lib/os/memory.h"

#include "lib/base/bits.h"
#include "lib/base/settle.h"

namespace gleaner::os {
namespace {

#ifdef __SANITIZE_THREAD__
// ThreadSanitizer has room for us only from 0x5500'0000'0000 to the executable.
constexpr std::size_t kZoneBytes = 256 * kGiB;
constexpr Address kFixedHeapStart = 0x5500'0000'0000 + kZoneBytes;
#else
constexpr std::size_t kZoneBytes = 512 * kGiB;
constexpr Address kFixedHeapStart = 0;
#endif
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
// Neighbours merge, and fork refuses one charged mapping that is larger than the machine.
constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

constinit std::atomic<Address> chosen_heap_start{kFixedHeapStart};
constinit std::atomic<std::size_t> zone_claimed{0};

// Kernels for small Arm machines give a process 39 or 42 bits. The first stack lies at their top.
bool has_few_addresses() {
  return cpu::kFewestAddressBits < 47 && getauxval(AT_RANDOM) < Address{1} << 46;
}

// Both then lie above the addresses that the JVM asks for, and below any that the kernel picks.
constexpr std::size_t kCrampedZoneBytes = 32 * kGiB;
constexpr Address kCrampedHeapStart = 80 * kGiB;

std::size_t zone_bytes() { return has_few_addresses() ? kCrampedZoneBytes : kZoneBytes; }

// The scan looks for a pointer's fifth and sixth bytes, so they should be rare in other data: here
// a UTF-8 lead byte followed by a letter, which no valid text holds, and no small number or common
// float. The range lies above V8's random hints and below the kernel's choices. The rest is as
// random as the places where the kernel put this library and the stack.
Address choose_heap_start() {
  constexpr Address kLowest = 0x4cc2'0000'0000;
  const Address seed = address_of(&zone_claimed) ^ cpu::stack_pointer() << 20;
  const Address random = (seed ^ seed >> 29) * kGoldenRatio;
  if (has_few_addresses()) return kCrampedHeapStart + (random >> 40) % 2048 * (4 * kMiB);
  return kLowest + (random >> 61) % 7 * (Address{1} << 40) + (random >> 40) % 16384 * (4 * kMiB);
}

}  // namespace

std::string_view obstacle_to_collecting() {
  if (system_page_size() != kPageSize) return "the kernel's pages are larger than 4 KiB";
  // Small numbers would pass for pointers, and the program's mappings could stray into our zone.
  if (has_few_addresses()) return "the kernel's addresses have fewer than 47 bits";
  return {};
}

Address heap_start() { return settle(chosen_heap_start, choose_heap_start); }

Range metadata_zone() { return {heap_start() - zone_bytes(), heap_start()}; }

Address claim_addresses(std::size_t bytes) {
  const std::size_t page = system_page_size();
  // The gap turns an overrun into a fault. Small steps let neighbours share page tables.
  return metadata_zone().start + zone_claimed.fetch_add(align_up(bytes, page) + page);
}

bool would_grant(std::size_t bytes) {
  const long trial = call(SYS_mmap, 0, bytes, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return !failed(trial) && call(SYS_munmap, trial, bytes) == 0;
}

long map_new(Range range) {
  if (!is_whole_pages(range)) return -EINVAL;
  const long result =
      call(SYS_mmap, range.start, range.size(), kReadWrite, kZeros | MAP_FIXED_NOREPLACE, -1, 0);
  if (failed(result)) return result;
  if (static_cast<Address>(result) == range.start) return 0;
  call(SYS_munmap, result, range.size());  // Before Linux 4.17 the address is only a hint.
  return -EEXIST;
}

bool map_over(Range range) {
  return is_whole_pages(range) &&
         !failed(call(SYS_mmap, range.start, range.size(), kReadWrite, kZeros | MAP_FIXED, -1, 0));
}

bool move_pages(Range from, Address to) {
  constexpr int kKeepSourceMapped = 4;  // Of Linux 5.7.
  if (!is_whole_pages(from)) return false;
  if (!failed(call(SYS_mremap, from.start, from.size(), from.size(),
                   MREMAP_MAYMOVE | MREMAP_FIXED | kKeepSourceMapped, to))) {
    return true;
  }
  map_new(Range::sized(to, from.size()));  // The kernel may unmap before it checks.
  return false;
}

}  // namespace gleaner::os
