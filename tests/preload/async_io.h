// The least that drives io_uring and Linux aio, through syscall() as their libraries do.
#pragma once

#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "tests/preload/scenario.h"

class Ring {
 public:
  using Calls = long (*)(long, std::array<long, 6>);
  Calls calls;

  explicit Ring(Calls setup = libc_call, unsigned flags = 0)
      : calls(setup),
        setup_(setup),
        layout_(layout_with(flags)),
        file_(static_cast<int>(calls(SYS_io_uring_setup, {64, word(&layout_)}))) {
    CHECK(file_ >= 0);
    rings_ = map(ring_bytes(), IORING_OFF_SQ_RING);
    requests_ = reinterpret_cast<io_uring_sqe*>(map(request_bytes(), IORING_OFF_SQES));
  }
  Ring(const Ring&) = delete;
  ~Ring() {
    CHECK(setup_(SYS_munmap, {word(rings_), ring_bytes()}) == 0);
    CHECK(setup_(SYS_munmap, {word(requests_), request_bytes()}) == 0);
    close(file_);
  }

  int file() const { return file_; }

  void pin(void* buffer, std::size_t size) const {
    const iovec range{buffer, size};
    CHECK(calls(SYS_io_uring_register, {file_, IORING_REGISTER_BUFFERS, word(&range), 1}) == 0);
  }

  // Wipes the entry, as a busy ring would soon overwrite it.
  void submit(int operation, int file, void* buffer, unsigned size, const void* user_data = nullptr,
              int flags = 0) {
    publish(operation, file, buffer, size, user_data, flags);
    submit_published();
    wipe_requests();
  }
  // Uses the first entries again and again.
  io_uring_sqe& publish(int operation, int file, void* buffer, unsigned size,
                        const void* user_data = nullptr, int flags = 0) {
    const unsigned index = published();
    io_uring_sqe& request = requests_[index];
    request.opcode = operation;
    request.flags = flags;
    request.fd = file;
    request.addr = reinterpret_cast<std::uintptr_t>(buffer);
    request.len = size;
    request.user_data = reinterpret_cast<std::uintptr_t>(user_data);
    auto& tail = counter(layout_.sq_off.tail);
    counter(layout_.sq_off.array + tail % layout_.sq_entries * sizeof index) = index;
    ++tail;
    return request;
  }
  void submit_published() {
    const long count = published();
    CHECK(calls(SYS_io_uring_enter, {file_, count}) == count);
  }
  void wipe_requests() { explicit_bzero(requests_, 2 * sizeof *requests_); }

  io_uring_cqe complete() {
    auto& head = counter(layout_.cq_off.head);
    while (head == counter(layout_.cq_off.tail)) {
      const long result = calls(SYS_io_uring_enter, {file_, 0, 1, IORING_ENTER_GETEVENTS});
      CHECK(result == 0);
    }
    const auto* results = reinterpret_cast<io_uring_cqe*>(rings_ + layout_.cq_off.cqes);
    const io_uring_cqe result = results[head % layout_.cq_entries];
    ++head;
    return result;
  }

 private:
  static io_uring_params layout_with(unsigned flags) {
    io_uring_params layout{};
    layout.flags = flags;
    return layout;
  }
  static long word(const void* pointer) { return reinterpret_cast<long>(pointer); }
  unsigned published() const { return counter(layout_.sq_off.tail) - counter(layout_.sq_off.head); }
  long ring_bytes() const { return layout_.sq_off.array + layout_.sq_entries * sizeof(unsigned); }
  long request_bytes() const { return layout_.sq_entries * sizeof(io_uring_sqe); }
  char* map(long size, off_t offset) const {
    const int access = PROT_READ | PROT_WRITE;
    const long pages = calls == libc_call
                           ? word(mmap(nullptr, size, access, MAP_SHARED, file_, offset))
                           : calls(SYS_mmap, {0, size, access, MAP_SHARED, file_, offset});
    CHECK(pages > 0);
    return reinterpret_cast<char*>(pages);
  }
  std::atomic<unsigned>& counter(unsigned offset) const {
    return *reinterpret_cast<std::atomic<unsigned>*>(rings_ + offset);
  }

  Calls setup_;
  io_uring_params layout_;
  int file_;
  char* rings_ = nullptr;
  io_uring_sqe* requests_ = nullptr;
};

// What a ring reads from. Linux 6.1 needs a worker thread to read a pipe, and cancels the request
// if a signal is pending as it starts the first one.
struct RingChannel : Pipe {
  RingChannel() : Pipe(SOCK_STREAM) {}
};

class Aio {
 public:
  Aio() { CHECK(syscall(SYS_io_setup, 64, &context_) == 0); }
  bool try_submit(iocb* request) const {
    return syscall(SYS_io_submit, context_, 1, &request) == 1;
  }
  void submit(iocb* request) const { CHECK(try_submit(request)); }
  io_event complete() const {
    io_event event{};
    CHECK(complete(&event, 1) == 1);
    return event;
  }
  long complete(io_event* events, long count) const {
    return syscall(SYS_io_getevents, context_, count, count, events, nullptr);
  }

 private:
  aio_context_t context_ = 0;
};
