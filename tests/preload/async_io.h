// The least that drives io_uring and Linux aio, through syscall() as their libraries do.
#pragma once

#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <sys/uio.h>

#include "tests/preload/scenario.h"

class Ring {
 public:
  Ring() : file_(static_cast<int>(syscall(SYS_io_uring_setup, 64, &layout_))) {
    CHECK(file_ >= 0);
    rings_ = map(layout_.cq_off.cqes + layout_.cq_entries * sizeof(io_uring_cqe) +
                     layout_.sq_entries * sizeof(unsigned),
                 IORING_OFF_SQ_RING);
    requests_ = reinterpret_cast<io_uring_sqe*>(
        map(layout_.sq_entries * sizeof(io_uring_sqe), IORING_OFF_SQES));
  }

  void pin(void* buffer, std::size_t size) const {
    const iovec range{buffer, size};
    CHECK(syscall(SYS_io_uring_register, file_, IORING_REGISTER_BUFFERS, &range, 1) == 0);
  }

  // Always uses the first entry and wipes it, as a busy ring would soon overwrite it.
  void submit(int operation, int file, void* buffer, unsigned size, const void* user_data = nullptr,
              int flags = 0) {
    requests_->opcode = operation;
    requests_->flags = flags;
    requests_->fd = file;
    requests_->addr = reinterpret_cast<std::uintptr_t>(buffer);
    requests_->len = size;
    requests_->user_data = reinterpret_cast<std::uintptr_t>(user_data);
    ++counter(layout_.sq_off.tail);
    CHECK(syscall(SYS_io_uring_enter, file_, 1, 0, 0, nullptr, 0) == 1);
    explicit_bzero(requests_, sizeof *requests_);
  }

  io_uring_cqe complete() {
    auto& head = counter(layout_.cq_off.head);
    while (head == counter(layout_.cq_off.tail)) {
      CHECK(syscall(SYS_io_uring_enter, file_, 0, 1, IORING_ENTER_GETEVENTS, nullptr, 0) == 0);
    }
    const auto* results = reinterpret_cast<io_uring_cqe*>(rings_ + layout_.cq_off.cqes);
    const io_uring_cqe result = results[head % layout_.cq_entries];
    ++head;
    return result;
  }

 private:
  char* map(std::size_t size, off_t offset) const {
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_, offset);
    CHECK(pages != MAP_FAILED);
    return static_cast<char*>(pages);
  }
  std::atomic<unsigned>& counter(unsigned offset) const {
    return *reinterpret_cast<std::atomic<unsigned>*>(rings_ + offset);
  }

  io_uring_params layout_{};
  int file_;
  char* rings_ = nullptr;
  io_uring_sqe* requests_ = nullptr;
};

class Aio {
 public:
  Aio() { CHECK(syscall(SYS_io_setup, 64, &context_) == 0); }
  void submit(iocb* request) const { CHECK(syscall(SYS_io_submit, context_, 1, &request) == 1); }
  io_event complete() const {
    io_event event{};
    CHECK(syscall(SYS_io_getevents, context_, 1, 1, &event, nullptr) == 1);
    return event;
  }

 private:
  aio_context_t context_ = 0;
};
