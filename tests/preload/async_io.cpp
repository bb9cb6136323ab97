// io_uring and aio: what the kernel holds is kept, for no longer than it must be.
#include "tests/preload/async_io.h"

#include <poll.h>

namespace {

// A smaller block would share a span that its thread still owns, and so never be parked.
constexpr std::size_t kSize = 320 * kKiB;

// Pages full of 'b', whose address stays in sight only until the kernel has it.
template <class HandOver>
Hidden given_away(HandOver hand_over) {
  const Hidden hidden = [&] {
    char* pages = static_cast<char*>(aligned_alloc(kPage, kSize));
    fill(pages, kSize, 1);
    hand_over(pages);
    return Hidden(pages);
  }();
  scrub_stack();
  return hidden;
}

void expect_read_arrives(Ring& ring, const Pipe& channel, const Hidden& buffer) {
  const char* pages = buffer.get();
  CHECK(write(channel.writer, "x", 1) == 1 && ring.complete().res == 1);
  CHECK(pages[0] == 'x' && intact(pages + 1, kSize - 1, 1));
}

// So that nothing lingers in the ring's own memory.
void overwrite_completions(Ring& ring) {
  for (int i = 0; i < 256; ++i) ring.submit(IORING_OP_NOP, -1, nullptr, 0), ring.complete();
}

int file_to_read(int flags = 0) {
  const int file = temporary_file(flags);
  void* pages = map_pages(kSize);
  fill(pages, kSize, 9);
  CHECK(write(file, pages, kSize) == kSize);
  return file;
}

void expect_fixed_read_arrives(Ring& ring, const Hidden& buffer) {
  ring.submit(IORING_OP_READ_FIXED, file_to_read(), buffer.get(), kSize);
  CHECK(ring.complete().res == kSize && intact(buffer.get(), kSize, 9));
}

void expect_collection_beside_ring(Ring::Calls setup) {
  Ring ring(setup);
  ring.calls = inline_call;
  const RingChannel channel;
  const Hidden awaited =
      given_away([&](char* pages) { ring.submit(IORING_OP_READ, channel.reader, pages, 1); });
  const Hidden pinned = given_away([&](char* pages) { ring.pin(pages, kSize); });
  leak_and_collect();
  leak_and_collect();
  expect_fixed_read_arrives(ring, pinned);
  expect_read_arrives(ring, channel, awaited);
}

void leak_and_collect_or_be_refused() {
  Leak();
  scrub_stack();
  await_cycle();
}

// The read is issued only when a byte comes, and long before that its entry has been used again.
void expect_buffer_of_waiting_read_stays(int file, int first_operation) {
  Ring ring(inline_call);
  const RingChannel gate;
  char byte = 0;
  const Hidden buffer = given_away([&](char* pages) {
    if (first_operation == IORING_OP_READ) {
      ring.publish(IORING_OP_READ, gate.reader, &byte, 1, nullptr, IOSQE_IO_LINK);
    } else {
      ring.publish(IORING_OP_POLL_ADD, gate.reader, nullptr, 0, nullptr, IOSQE_IO_LINK)
          .poll_events = POLLIN;
    }
    ring.publish(IORING_OP_READ, file, pages, kSize);
    ring.submit_published();
    leak_and_collect_or_be_refused();
    ring.wipe_requests();
  });
  for (int round = 0; round < 2; ++round) leak_and_collect_or_be_refused();
  CHECK(resident(buffer.get()) && write(gate.writer, "x", 1) == 1);
  CHECK(ring.complete().res > 0 && ring.complete().res == kSize && intact(buffer.get(), kSize, 9));
  leak_and_collect();
}

}  // namespace

SCENARIO(ring_made_by_inline_calls) { expect_collection_beside_ring(inline_call); }

SCENARIO(ring_entered_by_inline_calls) { expect_collection_beside_ring(libc_call); }

// To the mark they are all one run of leaks.
SCENARIO(leaks_on_both_sides_of_a_registered_buffer_leave) {
  Ring ring(inline_call);
  Hidden before;
  Hidden after;
  const Hidden pinned = [&] {
    char* blocks[3];
    for (char*& block : blocks) block = filled_block(kSize - kPage, 1);
    before = Hidden(blocks[0]), after = Hidden(blocks[2]);
    ring.pin(blocks[1], kSize - kPage);
    const Hidden middle(blocks[1]);
    explicit_bzero(blocks, sizeof blocks);
    return middle;
  }();
  const auto is_resident = [](const Hidden& block) { return resident(block.get()); };
  AWAIT(leak_and_collect(), !on_gleaner() || (!is_resident(before) && !is_resident(after)));
  CHECK(is_resident(pinned));
}

SCENARIO(unseen_direct_read_keeps_its_buffer) {
  expect_buffer_of_waiting_read_stays(file_to_read(O_DIRECT), IORING_OP_POLL_ADD);
}

SCENARIO(unseen_request_linked_to_a_read_keeps_its_buffer) {
  expect_buffer_of_waiting_read_stays(file_to_read(), IORING_OP_READ);
}

SCENARIO(pointer_in_a_buffer_ring) {
  Ring ring;
  const RingChannel channel;
  const Hidden buffer = given_away([&](char* pages) {
    auto* entries = static_cast<io_uring_buf*>(memset(aligned_alloc(kPage, kSize), 0, kSize));
    // The last field of the first entry is the ring's tail.
    entries[0] = {reinterpret_cast<std::uintptr_t>(pages), kSize, 0, 1};
    io_uring_buf_reg group{};
    group.ring_addr = reinterpret_cast<std::uintptr_t>(entries);
    group.ring_entries = 8;
    CHECK(syscall(SYS_io_uring_register, ring.file(), IORING_REGISTER_PBUF_RING, &group, 1) == 0);
  });
  ring.submit(IORING_OP_READ, channel.reader, nullptr, 1, nullptr, IOSQE_BUFFER_SELECT);
  leak_and_collect();
  leak_and_collect();
  expect_read_arrives(ring, channel, buffer);
}

SCENARIO(completed_ring_requests_hold_nothing) {
  Ring ring;
  const RingChannel silent;
  const Hidden awaited = given_away([&](char* pages) {
    iovec piece{pages, 1};
    ring.submit(IORING_OP_READV, silent.reader, &piece, 1, &silent);
  });
  // More than could be held at once.
  for (std::uintptr_t i = 1; i <= 300'000; ++i) {
    ring.submit(IORING_OP_NOP, -1, nullptr, 0, reinterpret_cast<void*>(i));
    ring.complete();
  }
  char* blocks[1024];
  const int sink = open("/dev/null", O_WRONLY);
  for (char*& block : blocks) {
    block = filled_block(2000, 0);
    ring.submit(IORING_OP_WRITE, sink, block, 2000, block);
    CHECK(ring.complete().res == 2000);
  }
  overwrite_completions(ring);
  const Leak leak(blocks, 1024);
  explicit_bzero(blocks, sizeof blocks);
  leak.expect_gone();
  expect_read_arrives(ring, silent, awaited);
}

SCENARIO(completed_aio_requests_hold_nothing) {
  const Aio aio;
  const int file = temporary_file();
  iocb request{};
  request.aio_lio_opcode = IOCB_CMD_PWRITE;
  request.aio_nbytes = 2000;
  char* blocks[1024];
  for (char*& block : blocks) {
    block = filled_block(2000, 0);
    request.aio_buf = reinterpret_cast<std::uintptr_t>(block);
    request.aio_fildes = -1;
    CHECK(!aio.try_submit(&request));
    request.aio_fildes = file;
    aio.submit(&request);
    CHECK(aio.complete().res == 2000);
  }
  const Leak leak(blocks, 1024);
  explicit_bzero(blocks, sizeof blocks);
  leak.expect_gone();
}

// The mark takes the blocks for leaks, and they are pinned before it can act on that. One that was
// parked first is as good, since pinning brings it back.
SCENARIO(block_pinned_as_it_is_parked_stays_put) {
  const int file = file_to_read();
  const Leaker leaker;
  for (int round = 0; round < 12 || !leaker.has_run(); ++round) {
    Ring ring;
    const Hidden buffer = given_away([](char*) {});
    const std::uint64_t stops = stats().stops;
    AWAIT(!on_gleaner() || stats().stops != stops);
    nap(round % 12 * 400'000);
    ring.pin(buffer.get(), kSize);
    await_cycle();
    ring.submit(IORING_OP_READ_FIXED, file, buffer.get(), kSize);
    CHECK(ring.complete().res == kSize && intact(buffer.get(), kSize, 9));
  }
}

SCENARIO(aio_wait_gathers_every_event) {
  const Aio aio;
  const Pipe channels[2];
  iocb requests[2] = {};
  for (int i = 0; i < 2; ++i) {
    requests[i].aio_lio_opcode = IOCB_CMD_POLL;
    requests[i].aio_fildes = channels[i].reader;
    requests[i].aio_buf = POLLIN;
    requests[i].aio_data = i;
    aio.submit(&requests[i]);
  }
  const Thread waiter([&] {
    io_event events[2] = {};
    CHECK(aio.complete(events, 2) == 2 && events[0].data + events[1].data == 1);
  });
  for (const Pipe& channel : channels) {
    leak_and_collect();
    CHECK(write(channel.writer, "x", 1) == 1);
  }
}

SCENARIO(ring_waits_keep_time) {
  Ring ring;
  const Leaker leaker;
  const std::int64_t length = 30 * kMillisecond;
  __kernel_timespec time{0, length};
  sigset_t all;
  memset(&all, 0xff, sizeof all);
  io_uring_getevents_arg extras{};
  extras.sigmask = reinterpret_cast<std::uintptr_t>(&all);
  extras.sigmask_sz = sizeof(std::uint64_t);
  extras.ts = reinterpret_cast<std::uintptr_t>(&time);
  const Pipe silent;
  do {
    // Cut short, a wait that also submits reports success.
    for (const int submitted : {0, 1}) {
      if (submitted == 1) ring.publish(IORING_OP_READ, silent.reader, &all, 1);
      const std::int64_t start = now();
      const long result =
          syscall(SYS_io_uring_enter, ring.file(), submitted, 1,
                  IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &extras, sizeof extras);
      CHECK(submitted == 1 ? result == 1 : result == -1 && errno == ETIME);
      CHECK(now() - start >= length);
    }
  } while (!leaker.has_run());
}
