#include "lib/os/careful_read.h"

#include <cstring>

#include "lib/os/signals.h"

namespace gleaner::os {
namespace {

// rt_sigprocmask reads its set before it looks at `how`, and few sandboxes refuse it.
bool is_readable(Address page) {
  constexpr int kNoSuchOperation = -1;
  return page != 0 &&
         call(SYS_rt_sigprocmask, kNoSuchOperation, page, nullptr, sizeof(SignalSet)) != -EFAULT;
}

}  // namespace

std::size_t copy_readable(Range memory, void* into) {
  Address end = align_down(memory.start, kPageSize);
  while (end < memory.end && is_readable(end)) end += kPageSize;
  const Range readable = memory.within({0, end});
  if (!readable.empty()) std::memmove(into, pointer_to(readable.start), readable.size());
  return readable.size();
}

}  // namespace gleaner::os
