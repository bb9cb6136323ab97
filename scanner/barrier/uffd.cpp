#include "scanner/barrier/uffd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <optional>

#include "lib/heap/page_heap.h"
#include "lib/os/page_scan.h"
#include "scanner/barrier/barrier.h"
#include "scanner/world/process_files.h"

namespace gleaner::barrier {
namespace {

using world::process_files;

// Of Linux 6.7, which the build machine's headers may lack.
constexpr std::uint64_t kProtectUnpopulated = 1 << 13;
constexpr std::uint64_t kProtectAsynchronously = 1 << 15;

// The kernel holds its lock on the mappings for each call: about 0.2 ms for this much.
constexpr std::size_t kPieceBytes = 16 * kMiB;

constinit os::File device;
constinit std::optional<bool> verdict;
constinit heap::PageSet registered;

bool watch(Range memory) {
  uffdio_register request{
      .range = {memory.start, memory.size()}, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  return os::call(SYS_ioctl, device.number(), UFFDIO_REGISTER, &request) == 0;
}

void unwatch(Range memory) {
  const uffdio_range request{memory.start, memory.size()};
  os::call(SYS_ioctl, device.number(), UFFDIO_UNREGISTER, &request);
}

bool probe() {
  device = os::File(os::call(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  uffdio_api handshake{
      .api = UFFD_API, .features = kProtectUnpopulated | kProtectAsynchronously, .ioctls = 0};
  if (!device.is_open() || os::call(SYS_ioctl, device.number(), UFFDIO_API, &handshake) != 0) {
    return false;
  }
  static constinit os::Region trial{2 * kPageSize};
  if (!trial.ensure(2 * kPageSize)) return false;
  const Range pages = Range::sized(trial.start(), 2 * kPageSize);
  const auto written = [&] {
    Range found;
    const long error =
        os::for_each_written(process_files.pagemap, pages, true, [&](Range run) { found = run; });
    return error == 0 ? found : Range{};
  };
  auto* bytes = pointer_to<volatile char>(pages.start);
  bytes[0] = 1;
  bytes[kPageSize] = 1;
  bool works = watch(pages) && written() == pages;
  bytes[kPageSize] = 2;
  works = works && written() == Range{pages.start + kPageSize, pages.end};
  unwatch(pages);
  return works;
}

// Memory that is new to the heap, or was mapped afresh, is registered when the scan stumbles on
// it. All of its pages then count as written.
bool collect_written(bool protect) {
  bool tracked = true;
  const auto scan = [&](Range piece) {
    return os::for_each_written(process_files.pagemap, piece, protect,
                                [&](Range run) { tracked &= unscanned.add(run); }) == 0;
  };
  heap::page_heap.for_each_run_of_active_chunks([&](Range run) {
    for_each_piece(run, protect ? kPieceBytes : run.size(), [&](Range piece) {
      tracked &= scan(piece) || (registered.add(piece) && watch(piece) && scan(piece));
    });
  });
  return tracked;
}

void end() {
  registered.for_each_member(heap::heap_range(), [](Range run) {
    for_each_piece(run, kPieceBytes, unwatch);
    registered.remove(run);
  });
}

}  // namespace

constinit const Barrier kUffd{
    .name = "uffd",
    .begin = [](bool) { return true; },
    .clean = [] { return collect_written(true); },
    .list_dirty = [](const world::StoppedWorld&) { return collect_written(false); },
    .end = end,
};

bool uffd_works() {
  if (!verdict) verdict = probe();
  return *verdict;
}

void forget_uffd() {
  device = {};
  verdict.reset();
  registered.clear();
}

}  // namespace gleaner::barrier
