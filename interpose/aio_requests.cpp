#include "interpose/aio_requests.h"

#include <linux/aio_abi.h>

#include "interpose/request_reading.h"

namespace gleaner::interpose {
namespace {

using roots::Queue;

struct ContextHeader {
  std::uint32_t id, size, head, tail, magic, compatible, incompatible, header_bytes;
};

}  // namespace

Range memory_of_context(Address context) {
  constexpr std::uint32_t kMagic = 0xa10a10a1;
  const auto header = ArgumentReader().read<ContextHeader>(context);
  if (!header || header->magic != kMagic || header->incompatible != 0) return {};
  return Range::sized(context, sizeof(ContextHeader) + header->size * sizeof(io_event));
}

// From the context's memory, since some programs take their events from there with no call. The
// kernel cannot come round again without a submission, and each submission looks here first.
void release_completed_blocks(Queue& context) {
  const Range memory = context.state.parts[Queue::kCompletions];
  const std::size_t size = (memory.size() - sizeof(ContextHeader)) / sizeof(io_event);
  const auto* events = pointer_to<const io_event>(memory.start + sizeof(ContextHeader));
  const std::uint32_t tail = load_counter(memory.start + offsetof(ContextHeader, tail)) % size;
  for (std::uint32_t& seen = context.state.seen; seen != tail; seen = (seen + 1) % size) {
    if (!context.requests.release(events[seen].obj)) context.lost.set(true);
  }
}

long hold_control_blocks(Queue& context, Address list, long count) {
  // The kernel takes no more than there is room for.
  count = std::min<long>(count, context.state.parts[Queue::kCompletions].size() / sizeof(io_event));
  ArgumentReader list_reader;
  ArgumentReader reader;
  for (long index = 0; index < count; ++index) {
    const Address address = list_reader.read<Address>(list, index).value_or(0);
    const auto block = reader.read<iocb>(address);
    if (!block) return index;
    Holder holder(context, context.requests, address);
    holder.word(block->aio_data);
    holder.word(block->aio_buf);
    if (block->aio_lio_opcode == IOCB_CMD_PREADV || block->aio_lio_opcode == IOCB_CMD_PWRITEV) {
      holder.vector(reader, block->aio_buf, block->aio_nbytes);
    }
  }
  return std::max(count, 0L);
}

void release_control_blocks(Queue& context, Address list, Range indices) {
  ArgumentReader reader;
  for (std::size_t index = indices.start; index < indices.end; ++index) {
    context.requests.release(reader.read<Address>(list, index).value_or(0));
  }
}

}  // namespace gleaner::interpose
