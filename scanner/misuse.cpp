#include "scanner/misuse.h"

#include <sys/auxv.h>

#include <cstdlib>

#include "lib/os/elf_image.h"
#include "lib/os/log.h"
#include "lib/sampling/sampler.h"

extern "C" void* __libc_stack_end;

namespace gleaner::scanner {
namespace {

using heap::BadFree;
using sampling::MisuseKind;

// Other memory outside the heap may be a block of the loader's, or of another allocator's.
bool is_surely_no_block(Address address) {
  // Any further from the top, and the thread is on some other stack, with other memory between.
  constexpr std::size_t kLargestStack = 64 * kMiB;
  const auto is_on_stack_below = [&](Address top) {
    const Range frames{cpu::stack_pointer(), top};
    return frames.contains(address) && frames.size() < kLargestStack;
  };
  const os::ElfImage program(align_down(getauxval(AT_PHDR), kPageSize));
  return address % sizeof(Address) != 0 || is_on_stack_below(cpu::thread_pointer()) ||
         is_on_stack_below(address_of(__libc_stack_end)) || program.segment_at(address) != nullptr;
}

constexpr std::string_view name_of(BadFree kind) {
  if (kind == BadFree::kDouble) return "double free";
  if (kind == BadFree::kOfReclaimed) return "free, after it was reclaimed,";
  return kind == BadFree::kRealloc ? "invalid realloc" : "invalid free";
}

Text describe(std::string_view what, Address address, std::size_t size) {
  Text line;
  line << what << " of " << Hex{address};
  if (size != 0) line << " (" << size << " bytes)";
  return line;
}

// The first few lines, and then one a minute.
void log_now_and_then(Text line) {
  constexpr std::uint64_t kAllLogged = 10;
  static constinit Relaxed<std::uint64_t> seen;
  static constinit std::atomic<Nanos> next_line{0};
  const std::uint64_t count = seen.fetch_add(1) + 1;
  const Nanos now = os::now();
  Nanos due = next_line;
  const bool is_due = now >= due && next_line.compare_exchange_strong(due, now + 60 * kSecond);
  if (count > kAllLogged && !is_due) return;
  if (count >= kAllLogged) line << "; " << count << " so far, and at most one a minute is logged";
  os::warn(line);
}

}  // namespace

void report_bad_free(const Config& config, BadFree kind, Address address, std::size_t size) {
  const int saved_errno = errno;
  if (kind != BadFree::kForeign || is_surely_no_block(address)) {
    const sampling::StackId stack = sampling::capture_stack();
    // The program freed a reclaimed block rightly, and only once.
    const bool is_at_fault = kind != BadFree::kOfReclaimed;
    const bool aborts = config.abort_on_bad_free && is_at_fault;
    if (is_at_fault) {
      sampling::record_misuse(
          kind == BadFree::kDouble ? MisuseKind::kDoubleFree : MisuseKind::kInvalidFree, size,
          stack);
    }
    Text line = describe(name_of(kind), address, size);
    line << (aborts ? ", aborting," : " ignored,") << " at " << sampling::describe(stack).view();
    sampling::release(stack);
    aborts ? os::warn(line) : log_now_and_then(line);
    if (aborts) std::abort();
  }
  errno = saved_errno;
}

void report_write_after_free(Range block, sampling::StackId freed_at) {
  sampling::record_misuse(MisuseKind::kWriteAfterFree, block.size(), freed_at);
  log_now_and_then(describe("write after the free", block.start, block.size())
                   << ", which was at " << sampling::describe(freed_at).view());
}

}  // namespace gleaner::scanner
