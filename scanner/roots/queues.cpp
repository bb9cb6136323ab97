#include "scanner/roots/queues.h"

#include <algorithm>
#include <bitset>
#include <new>

#include "lib/os/careful_read.h"

namespace gleaner::roots {
namespace {

constinit os::Mutex making;
constinit os::Table<Queue> table{kMostQueues};
constinit std::atomic<std::size_t> table_size{0};
// Apart from the queues, so that a search shares no cache line with another thread's lock.
constinit std::array<std::atomic<Address>, kMostQueues> names{};
constinit Relaxed<bool> lost_for_good;
// A handler that interrupts the holder of a queue must not wait for one.
constinit thread_local Relaxed<bool> holds_a_queue;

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

}  // namespace

std::span<Queue> queues() {
  const std::size_t size = table_size;
  return {table.data(), size};
}

void retire_if_unmapped(const os::Held&, Queue& queue) {
  if (!queue.mutex.try_lock()) return;
  if (!is_mapped(queue)) retire(queue);
  queue.mutex.unlock();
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
bool queues_are_lost_for_good() { return lost_for_good.get(); }

void unmap_queues(Range memory, FunctionRef<bool()> unmap) {
  const auto is_hit = [&](Range part) { return part.overlaps(memory); };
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

}  // namespace gleaner::roots
