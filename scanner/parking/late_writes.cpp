#include "scanner/parking/late_writes.h"

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstring>

#include "lib/base/units.h"
#include "lib/os/file.h"
#include "scanner/world/fault_guard.h"

namespace gleaner::parking {
namespace {

class PagePipe {
 public:
  PagePipe() {
    if (os::call(SYS_pipe2, ends_.data(), O_CLOEXEC | O_NONBLOCK) == 0) {
      os::call(SYS_fcntl, ends_[1], F_SETPIPE_SZ, kMiB);
    }
  }
  PagePipe(const PagePipe&) = delete;
  ~PagePipe() {
    for (const int end : ends_) os::File(end).close();
  }

  // Returns as much of the start of `pages` as it has taken.
  [[nodiscard]] Range refer_to(Range pages) const {
    const iovec whole{pointer_to(pages.start), pages.size()};
    const long taken = os::call(SYS_vmsplice, ends_[1], &whole, 1, SPLICE_F_NONBLOCK);
    return Range::sized(pages.start, std::max(taken, 0L));
  }
  [[nodiscard]] bool read(void* into, std::size_t bytes) const {
    return os::call(SYS_read, ends_[0], into, bytes) == static_cast<long>(bytes);
  }

 private:
  std::array<int, 2> ends_{-1, -1};
};

// A write to a page that is shared, with a child or as the page of zeros, would go to a new one.
void make_own(Range pages) {
  for_each_piece(pages, kPageSize, [](Range page) {
    volatile char unchanged = 0;  // The compiler would turn adding a constant zero into a load.
    pointer_to<std::atomic<char>>(page.start)->fetch_add(unchanged);
  });
}

// A byte that has been written again since the swap keeps the newer value.
void restore(Range page, const char* last_seen, const char* at_swap) {
  if (std::memcmp(last_seen, at_swap, page.size()) == 0) return;
  for (std::size_t index = 0; index < page.size(); ++index) {
    if (char stale = last_seen[index]; stale != at_swap[index]) {
      pointer_to<std::atomic<char>>(page.start)[index].compare_exchange_strong(stale,
                                                                               at_swap[index]);
    }
  }
}

}  // namespace

void swap_keeping_late_writes(Range pages, const char* copy, Swap swap) {
  if (!world::runs_without_fault([&] { make_own(pages); })) return;
  for (Range rest = pages; !rest.empty();) {
    const PagePipe old_pages;
    const Range piece = old_pages.refer_to(rest);
    if (piece.empty() || os::forbidden_calls.has(SYS_read)) return;
    rest.start = piece.end;
    if (!swap(piece, copy + (piece.start - pages.start))) continue;
    for_each_piece(piece, kPageSize, [&](Range page) {
      std::array<char, kPageSize> at_swap;
      if (old_pages.read(at_swap.data(), kPageSize)) {
        restore(page, copy + (page.start - pages.start), at_swap.data());
      }
    });
  }
}

}  // namespace gleaner::parking
