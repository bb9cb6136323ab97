#include "scanner/roots/async_io.h"

#include <algorithm>
#include <bitset>
#include <new>
#include <optional>
#include <span>
#include <utility>

#include "lib/base/fields.h"
#include "lib/heap/page_map.h"
#include "lib/heap/page_set.h"
#include "lib/os/careful_read.h"
#include "lib/os/log.h"
#include "scanner/roots/unfollowed_queues.h"
#include "scanner/world/process_files.h"

namespace gleaner::roots {
namespace {

using world::process_files;

constexpr std::size_t kMostQueues = 1024;

constinit os::Mutex making;
constinit os::Table<Queue> table{kMostQueues};
constinit std::atomic<std::size_t> table_size{0};
// Apart from the queues, so that a search shares no cache line with another thread's lock.
constinit std::array<std::atomic<Address>, kMostQueues> names{};
constinit Relaxed<bool> lost_for_good;
// A handler that interrupts the holder of a queue must not wait for one.
constinit thread_local Relaxed<bool> holds_a_queue;

constinit MemoryMap mappings;
constinit std::optional<std::size_t> shared_pages_in_mappings;
constinit heap::PageSet held_pages;
constinit bool has_strangers = false;  // As of the last survey.
constinit bool met_unfollowed = false;
constinit bool files_are_studied = false;

std::span<Queue> queues() {
  const std::size_t size = table_size;
  return {table.data(), size};
}

std::atomic<Address>& name_of(const Queue& queue) { return names[&queue - table.data()]; }

Queue* find(Address name) {
  for (Queue& queue : queues()) {
    if (name != 0 && name_of(queue) == name) return &queue;
  }
  return nullptr;
}

bool is_mapped(const Queue& queue) {
  return !std::ranges::all_of(queue.state.parts, &Range::empty);
}

void retire(Queue& queue) {
  name_of(queue) = 0;
  for (Holds* holds : {&queue.requests, &queue.buffers, &queue.provided, &queue.buffer_rings}) {
    holds->clear();
  }
  queue.state = {};
  queue.lost.set(false);
}

// For a ring whose descriptor has been closed. A mapping would keep it going.
void retire_if_unmapped(const os::Held&, Queue& queue) {
  if (!queue.mutex.try_lock()) return;
  if (!is_mapped(queue)) retire(queue);
  queue.mutex.unlock();
}

AsyncIo judge(const Queue& queue) {
  if (queue.lost.get()) return AsyncIo::kUnknown;
  // aio writes later only through pinned pages, which protection does not hinder.
  const bool quiet =
      queue.state.file < 0 ||
      (queue.requests.empty() && (queue.state.layout.flags & IORING_SETUP_SQPOLL) == 0);
  return quiet ? AsyncIo::kQuiet : AsyncIo::kFollowed;
}

// The kernel's own count gives away a request that did not pass through the wrapper. A polled ring
// may take whatever is published, so it is followed only until its first request.
bool was_bypassed(const Queue::State& state) {
  const Range ring = state.parts[Queue::kSubmissions];
  if (state.file < 0 || ring.empty()) return false;
  const bool polled = (state.layout.flags & IORING_SETUP_SQPOLL) != 0;
  const Address counter =
      ring.start + (polled ? state.layout.sq_off.tail : state.layout.sq_off.head);
  std::uint32_t taken = state.noted;
  os::copy_readable(Range::sized(counter, sizeof taken), &taken);
  return state.noted - taken > (polled ? 0 : state.layout.sq_entries);
}

AsyncIo judge_all() {
  AsyncIo worst = lost_for_good.get() ? AsyncIo::kUnknown : AsyncIo::kQuiet;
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
  const os::OpenFile file("thread-self/statm", O_RDONLY, process_files.proc);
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
  constexpr int kWorthSaying = 64;
  static constinit int in_a_row = 0;
  in_a_row = refused ? in_a_row + 1 : 0;
  if (in_a_row != kWorthSaying) return;
  os::warn(Text() << "leaks stay in memory while io_uring or aio has direct I/O or linked reads in "
                     "flight, or buffers that cannot be listed");
}

}  // namespace

LockedQueue::LockedQueue(Address name) {
  Queue* queue = find(name);
  if (queue == nullptr || queue->lost.get()) return;
  if (holds_a_queue.exchange(true)) {
    queue->lost.set(true);
    return;
  }
  queue->mutex.lock();
  if (name_of(*queue) == name) {
    queue_ = queue;
  } else {
    queue->mutex.unlock();
    holds_a_queue.set(false);
  }
}

LockedQueue::~LockedQueue() {
  if (queue_ == nullptr) return;
  queue_->mutex.unlock();
  holds_a_queue.set(false);
}

os::Mutex& new_queue_mutex() { return making; }

void add_queue(const os::Held& held, Address name, const Queue::State& state) {
  if (Queue* old = find(name)) name_of(*old) = 0;
  for (Queue& old : queues()) {
    if (state.file >= 0 && old.state.file == state.file) retire_if_unmapped(held, old);
  }
  std::size_t index = 0;
  while (index < table_size && table[index].state.in_use) ++index;
  if (index == table_size) {
    if (index == kMostQueues || !table.ensure(index + 1)) return;
    new (&table[index]) Queue;
    ++table_size;
  }
  const os::Held locked(table[index].mutex);
  table[index].state = state;
  table[index].state.in_use = true;
  table[index].lost.set(false);
  names[index] = name;
}

void lose_queue(Address name) {
  const Queue* named = find(name);
  for (Queue& queue : queues()) {
    if (named != nullptr ? &queue == named : queue.state.file >= 0) queue.lost.set(true);
  }
}

void lose_queues_for_good() { lost_for_good.set(true); }

void unmap_queues(Range memory, FunctionRef<bool()> unmap) {
  const auto is_hit = [&](Range part) { return !part.within(memory).empty(); };
  std::bitset<kMostQueues> hit;
  for (Queue& queue : queues()) {
    if (std::ranges::none_of(queue.state.parts, is_hit)) continue;
    hit[&queue - table.data()] = true;
    name_of(queue) = 0;
    if (holds_a_queue.get()) continue;
    const os::Held last_reader_has_left(queue.mutex);
    if (was_bypassed(queue.state)) queue.lost.set(true);
  }
  const bool unmapped = unmap();
  for (Queue& queue : queues()) {
    if (!hit[&queue - table.data()]) continue;
    if (!unmapped || holds_a_queue.get()) {
      queue.lost.set(true);
      continue;
    }
    const os::Held held(queue.mutex);
    std::ranges::replace_if(queue.state.parts, is_hit, Range{});
    if (queue.state.file < 0) retire(queue);
  }
}

// The child reads none of its parent's queues, whose records may be half changed.
void queues_after_fork() {
  making.reset();
  for (Queue& queue : queues()) {
    name_of(queue) = 0;
    queue.mutex.reset();
  }
}

AsyncIo survey_queues() {
  const os::Held held(making);
  std::bitset<kMostQueues> open;
  has_strangers = false;
  const bool listed = for_each_open_file([&](int file) {
    if (!is_ring_file(file)) return;
    const std::optional<std::uint64_t> inode = inode_of_file(file);
    const auto found = std::ranges::find_if(queues(), [&](const Queue& queue) {
      return inode ? queue.state.inode == *inode : queue.state.file == file;
    });
    const auto index = static_cast<std::size_t>(found - queues().begin());
    if (index < table_size) open[index] = true;
    has_strangers |= index == table_size && is_ring_file(file);  // It may just have been closed.
  });
  for (Queue& queue : queues()) {
    if (listed && queue.state.file >= 0 && !open[&queue - table.data()])
      retire_if_unmapped(held, queue);
  }
  return remember(has_strangers ? AsyncIo::kUnknown : judge_all());
}

bool queues_forbid_reclaiming() {
  static constinit bool said = false;
  if (met_unfollowed && !std::exchange(said, true)) {
    os::warn(Text() << "io_uring or aio may hold pointers that cannot be seen; parking leaks from "
                       "now on");
  }
  return met_unfollowed;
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
    if (memory.within(of_interest).empty()) return;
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
