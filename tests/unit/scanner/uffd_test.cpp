#include "scanner/barrier/uffd.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "lib/os/page_scan.h"
#include "scanner/barrier/barrier.h"
#include "scanner/world/process_files.h"
#include "tests/unit/heap/test_heap.h"

namespace gleaner::barrier {
namespace {

using world::process_files;

class UffdBarrier : public heap::EmptyHeap {
 public:
  UffdBarrier() : works_(process_files.open() && uffd_works() && kUffd.begin(false)) {
    if (!works_) MESSAGE("not tried: " << why_uffd_fails());
  }
  UffdBarrier(const UffdBarrier&) = delete;
  ~UffdBarrier() {
    kUffd.end();
    close_uffd();
    forget();
  }

  [[nodiscard]] bool works() const { return works_; }

 private:
  bool works_;
};

Ranges clean(Range memory) {
  Ranges written;
  REQUIRE(os::for_each_written(process_files.pagemap, memory, {.protect = true},
                               append_to(written)) == 0);
  return written;
}

TEST_CASE_FIXTURE(UffdBarrier, "writes are seen in pages that realloc moved between two rounds") {
  if (!works()) return;
  const GuardedPages from(2);
  const GuardedPages to(2);
  const Range first = Range::sized(to.memory().start, kPageSize);
  std::memset(pointer_to(from.memory().start), 1, from.memory().size());
  REQUIRE(kUffd.watch_root(from.memory()));
  REQUIRE(os::move_pages(Range::sized(from.memory().start, kPageSize), first.start));
  REQUIRE(kUffd.watch_root(first));
  clean(first);

  REQUIRE(os::move_pages({from.memory().start + kPageSize, from.memory().end}, first.end));
  *pointer_to<volatile char>(first.start) = 2;
  REQUIRE(kUffd.watch_root(to.memory()));

  CHECK(clean(to.memory()) == Ranges{to.memory()});
  *pointer_to<volatile char>(first.start) = 3;
  CHECK(clean(to.memory()) == Ranges{first});
}

TEST_CASE_FIXTURE(UffdBarrier, "a block stays registered with the program's own userfaultfd") {
  if (!works()) return;
  void* block = heap::allocate(kMiB);
  const Range page = Range::sized(address_of(block), kPageSize);
  os::File own(os::call(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  uffdio_api handshake{.api = UFFD_API, .features = 0, .ioctls = 0};
  uffdio_register request{
      .range = {page.start, page.size()}, .mode = UFFDIO_REGISTER_MODE_MISSING, .ioctls = 0};
  REQUIRE(os::advise(page, MADV_DONTNEED));
  REQUIRE(os::call(SYS_ioctl, own.number(), UFFDIO_API, &handshake) == 0);
  REQUIRE(os::call(SYS_ioctl, own.number(), UFFDIO_REGISTER, &request) == 0);

  CHECK_FALSE(kUffd.clean());
  kUffd.end();

  uffdio_zeropage fill{.range = request.range, .mode = 0, .zeropage = 0};
  CHECK(os::call(SYS_ioctl, own.number(), UFFDIO_ZEROPAGE, &fill) == 0);
  own.close();
  heap::deallocate(block);
}

}  // namespace
}  // namespace gleaner::barrier
