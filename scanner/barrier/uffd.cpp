#include "scanner/barrier/uffd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <optional>
#include <utility>

#include "lib/heap/page_heap.h"
#include "lib/os/page_scan.h"
#include "scanner/barrier/barrier.h"
#include "scanner/mark/exactness.h"
#include "scanner/world/process_files.h"

namespace gleaner::barrier {
namespace {

using world::process_files;

// Of Linux 6.7, which the build machine's headers may lack.
constexpr std::uint64_t kProtectUnpopulated = 1 << 13;
constexpr std::uint64_t kProtectAsynchronously = 1 << 15;

constinit os::File device;
constinit std::optional<bool> verdict;
constinit heap::PageSet registered;
constinit heap::PageSet populated;   // Known to have been in memory during this cycle.
constinit Relaxed<bool> has_strays;  // More may be watched than `registered` says.

void unwatch(Range memory) {
  const uffdio_range request{memory.start, memory.size()};
  os::call(SYS_ioctl, device.number(), UFFDIO_UNREGISTER, &request);
}

// Afterwards all of its pages count as written.
bool watch(Range memory) {
  uffdio_register request{
      .range = {memory.start, memory.size()}, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  if (os::call(SYS_ioctl, device.number(), UFFDIO_REGISTER, &request) != 0) return false;
  // mremap ends the registration of what it moves, and of any neighbour that this merges with. Many
  // kernels leave those pages marked as unwritten, whatever is written to them afterwards.
  bool unmarked = true;
  for_each_piece(memory, os::kMostToProtectAtOnce, [&](Range piece) {
    uffdio_writeprotect lift{.range = {piece.start, piece.size()},
                             .mode = UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    unmarked = unmarked && os::call(SYS_ioctl, device.number(), UFFDIO_WRITEPROTECT, &lift) == 0;
  });
  if (!unmarked) unwatch(memory);
  return unmarked;
}

// What is refused may belong to a userfaultfd of the program's, which unwatch() would rob of it.
bool watch_in_heap(Range memory) {
  if (registered.add(memory) && watch(memory)) return true;
  registered.remove(memory);
  has_strays.set(true);
  return false;
}

bool open_device() {
  device = os::File(os::call(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  uffdio_api handshake{
      .api = UFFD_API, .features = kProtectUnpopulated | kProtectAsynchronously, .ioctls = 0};
  return device.is_open() && os::call(SYS_ioctl, device.number(), UFFDIO_API, &handshake) == 0;
}

bool probe() {
  if (!open_device()) return false;
  static constinit os::Region trial{3 * kPageSize};
  if (!trial.ensure(3 * kPageSize)) return false;
  const Range pages = Range::sized(trial.start(), 2 * kPageSize);
  const auto written = [&](Range memory) {
    Range found;
    const long error = os::for_each_written(process_files.pagemap, memory, {.protect = true},
                                            [&](Range run) { found = run; });
    return error == 0 ? found : Range{};
  };
  auto* bytes = pointer_to<volatile char>(pages.start);
  bytes[0] = 1;
  bytes[kPageSize] = 1;
  bool works = watch(pages) && written(pages) == pages;
  bytes[kPageSize] = 2;
  works = works && written(pages) == Range{pages.start + kPageSize, pages.end};
  // A moved page too: see watch(). Only parking can bear a missed write.
  const Range moved = Range::sized(pages.end, kPageSize);
  if (works && scanner::missed_pointer_does_harm &&
      os::move_pages(Range::sized(pages.start, kPageSize), moved.start)) {
    bytes[2 * kPageSize] = 3;
    works = watch(moved) && written(moved) == moved;
  }
  unwatch({pages.start, moved.end});
  return works;
}

bool collect_written() {
  bool tracked = true;
  const auto scan = [&](Range piece) {
    bool has_gap = false;
    populated.for_each_gap(piece, [&](Range) { has_gap = true; });
    const auto note = [&](Range run) {
      tracked &= unscanned.add(run);
      populated.add(run);
    };
    return os::for_each_written(process_files.pagemap, piece,
                                {.protect = true, .all_present = !has_gap}, note) == 0;
  };
  const auto collect = [&](Range run) {
    for_each_piece(run, os::kMostToProtectAtOnce, [&](Range piece) {
      if (scan(piece)) return;
      // Part of it was mapped afresh. The scan has protected what lies before that part, and has
      // not told us what it found there.
      tracked &= unscanned.add(piece) && watch_in_heap(piece) && scan(piece);
    });
  };
  heap::page_heap.for_each_run_of_active_chunks([&](Range run) {
    registered.for_each_gap(run, [&](Range gap) { tracked &= watch_in_heap(gap); });
  });
  // Free units stay writable, and so dirty, or the program would fault on every page that it
  // allocates. A short gap is not worth another call.
  constexpr std::size_t kLongestGap = 128 * kKiB;
  Range open;
  heap::page_heap.for_each_active_run([&](Range run) {
    if (run.start - open.end > kLongestGap) collect(std::exchange(open, run));
    open.end = run.end;
  });
  collect(open);
  return tracked;
}

void end() {
  registered.for_each_member(heap::heap_range(), [](Range run) {
    for_each_piece(run, os::kMostToProtectAtOnce, unwatch);
    registered.remove(run);
    populated.remove(run);
  });
  // The program may have moved or grown a root since. Only closing finds all that is registered.
  if (has_strays.get()) {
    device.close();
    has_strays.set(false);
  }
}

}  // namespace

constinit const Barrier kUffd{
    .name = "uffd",
    .begin = [](bool) { return device.is_open() || open_device(); },
    .clean = collect_written,
    .list_dirty = [](const world::StoppedWorld&) { return collect_written(); },
    .end = end,
    .watch_root =
        [](Range root) {
          has_strays.set(true);
          return watch(root);
        },
    // With no thread running, the kernel need not interrupt other processors to protect pages.
    .listing_cleans = true,
};

bool uffd_works() {
  if (!verdict) verdict = probe();
  return *verdict;
}

std::string_view why_uffd_fails() {
  if (device.number() == -ENOSYS) return "the kernel has no userfaultfd, or a sandbox hides it";
  if (device.number() == -EPERM || device.number() == -EACCES) {
    return "userfaultfd is refused, as by Docker's default seccomp profile";
  }
  return process_files.pagemap.is_open() ? "it needs Linux 6.7" : "/proc/self/pagemap is closed";
}

void close_uffd() { device.close(); }

void forget_uffd() {
  device = {};
  verdict.reset();
  registered.clear();
  populated.clear();
}

}  // namespace gleaner::barrier
