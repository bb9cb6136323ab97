#include "scanner/roots/async_io.h"

#include <algorithm>
#include <bitset>
#include <optional>
#include <span>
#include <utility>

#include "lib/base/fields.h"
#include "lib/heap/page_map.h"
#include "lib/heap/page_set.h"
#include "lib/os/careful_read.h"
#include "lib/os/log.h"
#include "scanner/roots/kernel_held.h"
#include "scanner/roots/open_files.h"
#include "scanner/roots/queues.h"
#include "scanner/roots/unfollowed_queues.h"
#include "scanner/world/process_files.h"

namespace gleaner::roots {
namespace {

using world::process_files;

constinit MemoryMap mappings;
constinit std::optional<std::size_t> shared_pages_in_mappings;
constinit heap::PageSet held_pages;
constinit bool has_strangers = false;  // As of the last survey.
constinit bool met_unfollowed = false;
constinit bool files_are_studied = false;

bool is_ring_file(int file) { return kind_of_file(file) == FileKind::kRing; }

AsyncIo judge(const Queue& queue) {
  if (queue.lost.get()) return AsyncIo::kUnknown;
  // aio writes later only through pinned pages, which protection does not hinder.
  const bool quiet =
      queue.state.file < 0 ||
      (queue.requests.empty() && (queue.state.layout.flags & IORING_SETUP_SQPOLL) == 0);
  return quiet ? AsyncIo::kQuiet : AsyncIo::kFollowed;
}

AsyncIo judge_all() {
  AsyncIo worst = queues_are_lost_for_good() ? AsyncIo::kUnknown : AsyncIo::kQuiet;
  for (const Queue& queue : queues()) worst = std::max(worst, judge(queue));
  return worst;
}

AsyncIo judge_stopped(const MemoryMap& map) {
  for (Queue& queue : queues()) {
    if (was_bypassed(queue.state)) queue.lost.set(true);
  }
  for (const Mapping& mapping : map) {
    const auto owns_it = [&](const Queue& queue) {
      return std::ranges::any_of(queue.state.parts,
                                 [&](Range part) { return part.contains(mapping.memory.start); });
    };
    if (mapping.asynchronous_io && std::ranges::none_of(queues(), owns_it))
      return AsyncIo::kUnknown;
  }
  return judge_all();
}

// All but private data. It changes when a queue is mapped, and is far cheaper than a listing.
std::optional<std::size_t> count_shared_pages() {
  std::optional<std::size_t> pages;
  const os::OpenFile file(os::File::open_own("statm", process_files.proc));
  const bool read = file.for_each_line([&](std::string_view line) {
    Fields fields(line);
    const std::size_t all = fields.number();
    pages = all - fields.skip(4).number();
  });
  return read ? pages : std::nullopt;
}

bool list_mappings() {
  shared_pages_in_mappings = count_shared_pages();
  if (mappings.read(false)) return true;
  shared_pages_in_mappings.reset();
  return false;
}

// On older kernels neither process_vm_readv nor /proc/self/mem can read a ring.
void for_each_copied_page(Range memory, Scan scan) {
  for_each_piece(memory, kPageSize, [&](Range piece) {
    std::array<Address, kPageSize / sizeof(Address)> copy;
    scan(Range::sized(address_of(copy.data()), os::copy_readable(piece, copy.data())));
  });
}

template <typename Visit>
void for_each_table(Visit visit) {
  for (const Queue& queue : queues()) {
    for (const Holds* holds :
         {&queue.requests, &queue.buffers, &queue.provided, &queue.buffer_rings}) {
      visit(holds->entries());
    }
  }
}

AsyncIo remember(AsyncIo verdict) {
  met_unfollowed |= verdict == AsyncIo::kUnknown;
  return verdict;
}

// In an old listing, a queue that has since ended looks like a stranger.
AsyncIo judge_by_fresh_listing() {
  const bool unchanged =
      shared_pages_in_mappings && shared_pages_in_mappings == count_shared_pages();
  if (const AsyncIo verdict = judge_stopped(mappings); unchanged && verdict != AsyncIo::kUnknown)
    return verdict;
  return list_mappings() ? judge_stopped(mappings) : AsyncIo::kUnknown;
}

void count_refusal(bool refused) {
  // A refusal now and then only delays parking, and a healthy run is silent.
  constexpr int kWorthSaying = 64;
  static constinit int in_a_row = 0;
  in_a_row = refused ? in_a_row + 1 : 0;
  if (in_a_row != kWorthSaying) return;
  os::warn(Text() << "leaks stay in memory while io_uring or aio has direct I/O or linked reads in "
                     "flight, or buffers that cannot be listed");
}

}  // namespace

AsyncIo survey_queues() {
  const os::Held held(new_queue_mutex());
  const std::span<Queue> all = queues();
  std::bitset<kMostQueues> open;
  has_strangers = false;
  const bool listed = for_each_open_file([&](int file) {
    if (!is_ring_file(file)) return;
    const std::optional<std::uint64_t> inode = inode_of_file(file);
    const auto found = std::ranges::find_if(all, [&](const Queue& queue) {
      return inode ? queue.state.inode == *inode : queue.state.file == file;
    });
    const auto index = static_cast<std::size_t>(found - all.begin());
    if (index < all.size()) open[index] = true;
    has_strangers |= index == all.size() && is_ring_file(file);  // It may just have been closed.
  });
  for (Queue& queue : all) {
    if (listed && queue.state.file >= 0 && !open[&queue - all.data()])
      retire_if_unmapped(held, queue);
  }
  return remember(has_strangers ? AsyncIo::kUnknown : judge_all());
}

bool queues_forbid_reclaiming() {
  static constinit bool said = false;
  if (!met_unfollowed && !message_queue_hides_pointer) return false;
  if (!std::exchange(said, true)) {
    os::warn(Text() << (met_unfollowed ? "io_uring or aio" : "mq_notify with thread attributes")
                    << " may hold pointers that cannot be seen; parking leaks from now on");
  }
  return true;
}

void prepare_to_judge_queues() {
  list_mappings();
  files_are_studied = met_unfollowed;
  if (files_are_studied) study_open_files();
}

AsyncIo judge_queues(const world::StoppedWorld&) {
  const AsyncIo verdict = judge_by_fresh_listing();
  return remember(has_strangers ? AsyncIo::kUnknown : verdict);
}

void scan_queue_holds(Scan scan) {
  for_each_table([&](std::span<const Holds::Entry> entries) {
    if (!entries.empty()) scan(Range::sized(address_of(entries.data()), entries.size_bytes()));
  });
}

void scan_queues(const world::StoppedWorld&, const MemoryMap& map, Scan scan) {
  for (const Mapping& mapping : map) {
    if (mapping.asynchronous_io) for_each_copied_page(mapping.memory, scan);
  }
  remember(judge_stopped(map));
}

HeldPages::HeldPages(const world::StoppedWorld& stopped, Range of_interest)
    : unfollowed_(judge_queues(stopped) == AsyncIo::kUnknown) {
  const auto hold_memory = [&](Range memory) {
    if (!heap::heap_range().contains(memory.start)) return;
    const Range block = heap::block_around(memory.start);
    if (!block.empty()) memory = {block.start, std::max(block.end, memory.end)};
    if (!memory.overlaps(of_interest)) return;
    if (!std::exchange(any_, true)) held_pages.remove(of_interest);
    known_ &= held_pages.add(memory.within(of_interest));
  };
  const auto hold = [&](Address value) { hold_memory(Range::sized(value & cpu::kAddressMask, 1)); };
  if (unfollowed_) {
    const bool found = files_are_studied && shared_pages_in_mappings &&
                       find_unfollowed_holds(stopped, mappings, hold_memory);
    known_ &= found;
    count_refusal(!known_);
  }
  for_each_table([&](std::span<const Holds::Entry> entries) {
    for (const Holds::Entry& entry : entries) hold(entry.value);
  });
  for (const Queue& queue : queues()) {
    for (const Holds::Entry& entry : queue.buffer_rings.entries()) {
      const std::size_t bytes = (entry.value >> Queue::kLengthShift) * sizeof(io_uring_buf);
      for_each_copied_page(
          Range::sized(entry.value & cpu::kHighestAddress, bytes), [&](Range copy) {
            for_each_piece(copy, sizeof(io_uring_buf),
                           [&](Range one) { hold(*pointer_to<Address>(one.start)); });
          });
    }
  }
}

void HeldPages::for_each_other_run(Range pages, FunctionRef<void(Range)> visit) const {
  any_ ? held_pages.for_each_gap(pages, visit) : visit(pages);
}

}  // namespace gleaner::roots
