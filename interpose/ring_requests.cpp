#include "interpose/ring_requests.h"

#include <sys/socket.h>

#include <array>
#include <bit>

#include "interpose/request_reading.h"
#include "lib/heap/layout.h"
#include "scanner/roots/kernel_held.h"

namespace gleaner::interpose {
namespace {

using roots::Queue;

// By number, since the build machine's headers may be older than the kernel.
constexpr unsigned kWideRequests = 1 << 10;
constexpr unsigned kWideCompletions = 1 << 11;
constexpr unsigned kNoIndexArray = 1 << 16;
constexpr unsigned kUnderstoodFlags = ((1 << 14) - 1) | kNoIndexArray | 1 << 17;
constexpr unsigned kMoreWillFollow = 1 << 1;
constexpr unsigned kVectoredSend = 1 << 5;
constexpr unsigned kNewUserData = 1 << 2;
// clang-format off
enum Operation {
  kReadVector = 1, kWriteVector = 2, kPollRemove = 7, kSendMessage = 9, kReceiveMessage = 10,
  kSend = 26, kEpollControl = 29, kProvideBuffers = 31, kMessageRing = 40,
  kDeviceCommand = 46, kSendInPlace = 47, kSendMessageInPlace = 48, kWaitForFutexes = 53,
  kLastUnderstood = 57,
};
enum Registration {
  kBuffers = 0, kNoBuffers = 1, kTaggedFiles = 13, kUpdateTaggedFiles = 14, kTaggedBuffers = 15,
  kUpdateBuffers = 16, kBufferRing = 22, kNoBufferRing = 23, kFirstUnknown = 30, kQuery = 35,
};
// clang-format on

std::size_t request_bytes(const io_uring_params& layout) {
  return sizeof(io_uring_sqe) * ((layout.flags & kWideRequests) != 0 ? 2 : 1);
}
std::size_t completion_bytes(const io_uring_params& layout) {
  return sizeof(io_uring_cqe) * ((layout.flags & kWideCompletions) != 0 ? 2 : 1);
}

// One that was published before and not yet taken may have been changed, but completes only once.
void hold_request(Queue& ring, const io_uring_sqe& request, bool is_new, ArgumentReader& reader) {
  Holder holder(ring, ring.requests, request.user_data,
                is_new || !ring.requests.expects(request.user_data));
  for (const Address word : std::bit_cast<std::array<Address, 8>>(request)) holder.word(word);
  switch (request.opcode) {
    case kSend:
    case kSendInPlace:
      if ((request.ioprio & kVectoredSend) == 0) return;
      [[fallthrough]];
    case kReadVector:
    case kWriteVector:
      return holder.vector(reader, request.addr, request.len);
    case kSendMessage:
    case kSendMessageInPlace:
    case kReceiveMessage:
      if (const auto message = reader.read<msghdr>(request.addr)) {
        holder.word(address_of(message->msg_name));
        holder.word(address_of(message->msg_control));
        holder.vector(reader, address_of(message->msg_iov), message->msg_iovlen);
      }
      return;
    case kPollRemove:
      if ((request.len & kNewUserData) != 0)
        Holder(ring, ring.requests, request.off).word(request.off);
      return;
    case kEpollControl:
      // It may yet fail, so it never takes a hold away.
      if (const auto event = reader.read<epoll_event>(request.addr);
          event && request.len != EPOLL_CTL_DEL &&
          heap::heap_range().contains(event->data.u64 & cpu::kAddressMask)) {
        roots::note_epoll_change(request.fd, static_cast<int>(request.len),
                                 static_cast<int>(request.off), &*event);
      }
      return;
    case kProvideBuffers: {
      // They outlast the request. The same ids are provided again only once they have been used.
      const Address ids = Address{request.buf_group} << 48 | (request.off & 0xffff) << 32 |
                          static_cast<unsigned>(request.fd);
      return Holder::replacing(ring, ring.provided, ids).word(request.addr);
    }
    case kMessageRing:
      // The other ring gets a completion that might pass for one of its own.
      return roots::lose_queue(roots::name_of_ring(request.fd));
    default:
      if (request.opcode == kDeviceCommand || request.opcode == kWaitForFutexes ||
          request.opcode > kLastUnderstood) {
        ring.lost.set(true);
      }
  }
}

// A completion stays in the ring after the program has taken it, until the kernel comes round
// again. One that we miss only leaves its request held.
void release_completed(Queue& ring, Address memory) {
  const io_uring_params& layout = ring.state.layout;
  std::uint32_t& seen = ring.state.seen;
  const std::uint32_t tail = load_counter(memory + layout.cq_off.tail);
  if (tail - seen > layout.cq_entries) seen = tail - layout.cq_entries;
  for (; seen != tail; ++seen) {
    const auto& completion = *pointer_to<io_uring_cqe>(
        memory + layout.cq_off.cqes + (seen & (layout.cq_entries - 1)) * completion_bytes(layout));
    const Address key = completion.user_data;
    const bool is_last = (completion.flags & kMoreWillFollow) == 0;
    // The entry is read before the tail that tells whether the kernel has come round to it again.
    std::atomic_thread_fence(std::memory_order_acquire);
    const bool overwritten = load_counter(memory + layout.cq_off.tail) - seen > layout.cq_entries;
    if (is_last && !overwritten) ring.requests.release(key);
  }
}

void hold_buffers(Queue& ring, Address array, std::size_t first, std::size_t count) {
  ArgumentReader reader;
  for (std::size_t index = 0; index < count; ++index) {
    const iovec buffer = reader.read<iovec>(array, index).value_or(iovec{});
    Holder::replacing(ring, ring.buffers, first + index).word(address_of(buffer.iov_base));
  }
}

}  // namespace

bool is_understood(const io_uring_params& layout) {
  return (layout.flags & ~kUnderstoodFlags) == 0 &&
         (layout.features & IORING_FEAT_SINGLE_MMAP) != 0;
}

std::size_t size_of_part(const io_uring_params& layout, Queue::Part part) {
  if (part == Queue::kRequests) return layout.sq_entries * request_bytes(layout);
  if (part == Queue::kCompletions || (layout.flags & kNoIndexArray) != 0) {
    return layout.cq_off.cqes + layout.cq_entries * completion_bytes(layout);
  }
  return layout.sq_off.array + layout.sq_entries * sizeof(std::uint32_t);
}

void update_ring(Queue& ring, bool submitting) {
  const io_uring_params& layout = ring.state.layout;
  // The mapping for submissions shows the completions too.
  const Address memory = ring.state.parts[Queue::kSubmissions].start;
  const Address requests = ring.state.parts[Queue::kRequests].start;
  if (memory == 0 || requests == 0 || (layout.flags & IORING_SETUP_SQPOLL) != 0) {
    if (submitting) ring.lost.set(true);
    return;
  }
  release_completed(ring, memory);
  if (!submitting) return;
  const std::uint32_t head = load_counter(memory + layout.sq_off.head);
  const std::uint32_t published =
      std::min(load_counter(memory + layout.sq_off.tail) - head, layout.sq_entries);
  const std::uint32_t noted = ring.state.noted - head;
  if (noted > layout.sq_entries) return ring.lost.set(true);
  ArgumentReader reader;
  for (std::uint32_t step = 0; step < published; ++step) {
    std::uint32_t index = (head + step) & (layout.sq_entries - 1);
    if ((layout.flags & kNoIndexArray) == 0)
      index = load_counter(memory + layout.sq_off.array + index * sizeof index);
    if (index >= layout.sq_entries) continue;
    hold_request(ring, *pointer_to<io_uring_sqe>(requests + index * request_bytes(layout)),
                 step >= noted, reader);
  }
  ring.state.noted = head + published;
}

bool registration_matters(unsigned operation) {
  return operation <= kNoBuffers || (operation >= kTaggedFiles && operation <= kUpdateBuffers) ||
         operation == kBufferRing || operation == kNoBufferRing ||
         (operation >= kFirstUnknown && operation != kQuery);
}

void for_each_buffer(unsigned operation, Address argument, unsigned count,
                     FunctionRef<void(Range)> visit) {
  ArgumentReader reader;
  using Words = std::array<Address, 4>;
  const auto [first, second, third, fourth] = reader.read<Words>(argument).value_or(Words{});
  Address array = argument;
  if (operation == kTaggedBuffers) {
    array = third, count = static_cast<unsigned>(first);
  } else if (operation == kUpdateBuffers) {
    array = second, count = static_cast<unsigned>(fourth);
  } else if (operation != kBuffers) {
    return;
  }
  for (std::size_t index = 0; index < count; ++index) {
    const std::optional<iovec> buffer = reader.read<iovec>(array, index);
    if (!buffer) return;
    visit(Range::sized(address_of(buffer->iov_base), buffer->iov_len));
  }
}

void note_registration(Queue& ring, unsigned operation, Address argument, unsigned count,
                       long result) {
  // The kernel's structures, as words: each has at least three.
  using Words = std::array<Address, 3>;
  const auto [first, second, third] = ArgumentReader().read<Words>(argument).value_or(Words{});
  const auto low = [](Address word) { return static_cast<std::uint32_t>(word); };
  const Address group = second >> 32 & 0xffff;
  switch (operation) {
    case kBuffers:
      return hold_buffers(ring, argument, 0, count);
    case kNoBuffers:
      return ring.buffers.clear();
    // Tags come back as completions that no request has asked for.
    case kTaggedFiles:
    case kTaggedBuffers:
      if (ArgumentReader().read<Address>(argument, 3) != 0) ring.lost.set(true);
      if (operation == kTaggedBuffers && third != 0) hold_buffers(ring, third, 0, low(first));
      return;
    case kUpdateTaggedFiles:
    case kUpdateBuffers:
      if (third != 0) ring.lost.set(true);
      if (operation == kUpdateBuffers) hold_buffers(ring, second, low(first), result);
      return;
    case kBufferRing:
      return Holder::replacing(ring, ring.buffer_rings, group)
          .any(first | Address{low(second)} << Queue::kLengthShift);
    case kNoBufferRing:
      ring.buffer_rings.release(group);
      return;
    default:
      ring.lost.set(true);
  }
}

}  // namespace gleaner::interpose
