// A block stays alive while only the kernel holds its address.
#include <mqueue.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <climits>
#include <ctime>

#include "tests/preload/async_io.h"
#include "tests/preload/scenario.h"

namespace {

bool is_one_of(const Kept& kept, std::uint64_t address) {
  for (std::size_t i = 0; i < kept.count(); ++i) {
    if (reinterpret_cast<std::uintptr_t>(kept[i]) == address) return true;
  }
  return false;
}

void expect_kept_in_transit(const Pipe& channel) {
  Kept kept;
  for (std::size_t i = 0; i < kept.count(); ++i) {
    CHECK(write(channel.writer, kept.pointers() + i, sizeof(void*)) == sizeof(void*));
  }
  CHECK(kept.survives());
  const Thread receiver([&] {
    for (std::size_t i = 0; i < kept.count(); ++i) {
      char* block = nullptr;
      CHECK(read(channel.reader, &block, sizeof block) == sizeof block && block == kept[i]);
    }
  });
}

void expect_signals_carry(const Kept& kept) {
  const sigset_t set = signal_set(SIGRTMIN);
  for (std::size_t i = 0; i < kept.count(); ++i) {
    siginfo_t info;
    CHECK(sigwaitinfo(&set, &info) == SIGRTMIN);
    CHECK(is_one_of(kept, reinterpret_cast<std::uintptr_t>(info.si_value.sival_ptr)));
  }
}

mqd_t new_message_queue() {
  char name[64];
  snprintf(name, sizeof name, "/scenario-%d", getpid());
  const mqd_t queue = mq_open(name, O_CREAT | O_EXCL | O_RDWR, 0600, nullptr);
  CHECK(queue >= 0 && mq_unlink(name) == 0);
  return queue;
}

}  // namespace

SCENARIO(pointer_in_epoll_data) {
  Kept kept;
  const int poller = epoll_create1(0);
  for (std::size_t i = 0; i < kept.count(); ++i) {
    const int file = eventfd(0, 0);
    epoll_event event{EPOLLOUT, {kept[i]}};
    CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, file, &event) == 0);
    // The registration lives on through the copy, and the next one has the same number.
    if (i % 2 == 0) CHECK(dup(file) >= 0 && close(file) == 0);
  }
  CHECK(kept.survives());
  epoll_event events[Kept::kMost];
  CHECK(epoll_wait(poller, events, Kept::kMost, 0) == static_cast<int>(kept.count()));
  for (std::size_t i = 0; i < kept.count(); ++i) CHECK(is_one_of(kept, events[i].data.u64));
}

SCENARIO(pointer_in_a_timer) {
  Kept kept;
  block_signal(SIGRTMIN);
  timer_t timers[Kept::kMost];
  for (std::size_t i = 0; i < kept.count(); ++i) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGRTMIN;
    event.sigev_value.sival_ptr = kept[i];
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timers[i]) == 0);
  }
  CHECK(kept.survives());
  const itimerspec at_once{{}, {0, 1}};
  for (std::size_t i = 0; i < kept.count(); ++i) {
    CHECK(timer_settime(timers[i], 0, &at_once, nullptr) == 0);
  }
  expect_signals_carry(kept);
}

// glibc copies them to a block, and leaves its address in a message that the kernel will send back.
SCENARIO(thread_attributes_given_to_mq_notify) {
  static constexpr std::size_t kStack = 200 * kKiB;
  static std::atomic<bool> notified = false;
  const mqd_t queue = new_message_queue();
  pthread_attr_t attributes;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, kStack) == 0);
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD;
  event.sigev_notify_attributes = &attributes;
  event.sigev_notify_function = [](sigval) {
    pthread_attr_t own;
    std::size_t size = 0;
    CHECK(pthread_getattr_np(pthread_self(), &own) == 0);
    CHECK(pthread_attr_getstacksize(&own, &size) == 0 && size == kStack);
    notified = true;
  };
  CHECK(mq_notify(queue, &event) == 0);
  scrub_stack();
  leak_and_collect();
  CHECK(mq_send(queue, "x", 1, 0) == 0);
  AWAIT(notified);
}

// The kernel drops the request when any thread closes any descriptor of the queue.
SCENARIO(request_for_notification_outlasts_the_collectors_start) {
  const mqd_t queue = new_message_queue();
  block_signal(SIGRTMIN);
  sigevent event{};
  event.sigev_signo = SIGRTMIN;
  CHECK(mq_notify(queue, &event) == 0);
  leak_and_collect();
  sigset_t pending;
  CHECK(mq_send(queue, "x", 1, 0) == 0 && sigpending(&pending) == 0);
  CHECK(sigismember(&pending, SIGRTMIN) == 1);
}

// Each way hands the kernel one pointer.
SCENARIO(pointer_handed_over_in_rarer_ways) {
  block_signal(SIGRTMIN);
  static const Pipe channel(SOCK_STREAM);
  void (*const ways[])(char*) = {
      [](char* block) {
        CHECK(eventfd_write(eventfd(0, 0), reinterpret_cast<eventfd_t>(block)) == 0);
      },
      [](char* block) {
        const iovec gift{block, 200};
        CHECK(vmsplice((new Pipe)->writer, &gift, 1, 0) == 200);
      },
      [](char* block) {
        iovec part{&block, sizeof block};
        mmsghdr message{};
        message.msg_hdr.msg_iov = &part, message.msg_hdr.msg_iovlen = 1;
        CHECK(sendmmsg(channel.writer, &message, 1, 0) == 1);
      },
      [](char* block) {
        FILE* stream = fdopen(dup(channel.writer), "w");
        CHECK(fwrite(&block, sizeof block, 1, stream) == 1 && fclose(stream) == 0);
      },
      [](char* block) {
        sigevent event{};
        event.sigev_signo = SIGRTMIN;
        event.sigev_value.sival_ptr = block;
        int timer = 0;
        CHECK(syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0);
      },
      [](char* block) {
        siginfo_t info{};
        info.si_code = SI_QUEUE;
        info.si_value.sival_ptr = block;
        CHECK(syscall(SYS_rt_sigqueueinfo, getpid(), SIGRTMIN, &info) == 0);
      },
  };
  Kept kept(4 * std::size(ways));
  for (std::size_t i = 0; i < kept.count(); ++i) ways[i % std::size(ways)](kept[i]);
  CHECK(kept.survives());
}

SCENARIO(pointer_in_a_queued_signal) {
  Kept kept;
  block_signal(SIGRTMIN);
  for (std::size_t i = 0; i < kept.count(); ++i) {
    const sigval value{.sival_ptr = kept[i]};
    CHECK((i % 2 == 0 ? sigqueue(getpid(), SIGRTMIN, value)
                      : pthread_sigqueue(pthread_self(), SIGRTMIN, value)) == 0);
  }
  CHECK(kept.survives());
  expect_signals_carry(kept);
}

SCENARIO(pointer_in_a_signal_sent_through_a_pidfd) {
  Kept kept;
  block_signal(SIGRTMIN);
  const long self = syscall(SYS_pidfd_open, getpid(), 0);
  for (std::size_t i = 0; i < kept.count(); ++i) {
    siginfo_t info{};
    info.si_signo = SIGRTMIN;
    info.si_code = SI_QUEUE;
    info.si_value.sival_ptr = kept[i];
    CHECK(syscall(SYS_pidfd_send_signal, self, SIGRTMIN, &info, 0) == 0);
  }
  CHECK(kept.survives());
  expect_signals_carry(kept);
}

SCENARIO(pointer_in_io_uring_user_data) {
  Kept kept;
  const RingChannel channel;
  Ring ring;
  char data[Kept::kMost] = {};
  for (std::size_t i = 0; i < kept.count(); ++i) {
    ring.submit(IORING_OP_READ, channel.reader, data, 1, kept[i]);
  }
  CHECK(kept.survives());
  CHECK(write(channel.writer, data, kept.count()) == static_cast<ssize_t>(kept.count()));
  for (std::size_t i = 0; i < kept.count(); ++i) CHECK(is_one_of(kept, ring.complete().user_data));
}

SCENARIO(pointer_in_an_aio_control_block) {
  Kept kept;
  const Pipe channel;
  const Aio aio;
  for (std::size_t i = 0; i < kept.count(); ++i) {
    auto* request = new iocb{};
    request->aio_data = reinterpret_cast<std::uintptr_t>(kept[i]);
    request->aio_lio_opcode = IOCB_CMD_POLL;
    request->aio_fildes = channel.reader;
    request->aio_buf = POLLIN;
    aio.submit(request);
  }
  CHECK(kept.survives());
  CHECK(write(channel.writer, "x", 1) == 1);
  for (std::size_t i = 0; i < kept.count(); ++i) {
    const io_event event = aio.complete();
    CHECK(is_one_of(kept, event.data) &&
          reinterpret_cast<iocb*>(event.obj)->aio_data == event.data);
  }
}

SCENARIO(pointer_in_sigaltstack) {
  const std::size_t size = 64 * kKiB;
  Kept kept(4, size);
  std::atomic<std::size_t> installed = 0;
  Pipe channel;
  Thread* threads[4];
  for (std::size_t i = 0; i < kept.count(); ++i) {
    threads[i] = new Thread([&, i] {
      // Signal frames may land at the top of the block, so only its bottom is checked.
      stack_t stack{kept[i], 0, size};
      CHECK(sigaltstack(&stack, nullptr) == 0);
      const Hidden block(stack.ss_sp);
      explicit_bzero(&stack, sizeof stack);
      scrub_stack();
      ++installed;
      char byte = 0;
      CHECK(read(channel.reader, &byte, 1) == 0);
      CHECK(sigaltstack(nullptr, &stack) == 0 && stack.ss_sp == block.get());
      CHECK(intact(stack.ss_sp, size / 4, i));
    });
  }
  AWAIT(installed == kept.count());
  kept.survivors();
  channel.close_writer();
  for (Thread* thread : threads) delete thread;
}

// The frame that holds the pointers lies below the stack pointer of the handler.
SCENARIO(pointer_below_a_signal_stack_that_disarms_itself) {
  static Kept kept;
  char local[128 * kKiB];
  const stack_t stack{.ss_sp = local, .ss_flags = INT_MIN, .ss_size = sizeof local};
  CHECK(sigaltstack(&stack, nullptr) == 0);
  handle(
      SIGUSR1, [](int, siginfo_t*, void*) { CHECK(kept.survives()); }, SA_ONSTACK);
  [] {
    [[maybe_unused]] char* volatile frame[Kept::kMost];
    for (std::size_t i = 0; i < kept.count(); ++i) frame[i] = kept[i];
    CHECK(raise(SIGUSR1) == 0);
  }();
}

SCENARIO(pointer_waiting_in_a_pipe) { expect_kept_in_transit(Pipe()); }

SCENARIO(pointer_waiting_in_a_socket_pair) {
  expect_kept_in_transit(Pipe(SOCK_STREAM));
  expect_kept_in_transit(Pipe(SOCK_DGRAM));
}

// The kernel stores each pointer in the heap, where no write of the program shows it.
SCENARIO(pointers_stream_through_a_pipe) {
  Pipe channel;
  const Thread receiver([&] {
    const std::size_t slots = 4096;
    auto** window = static_cast<char**>(calloc(slots, sizeof(char*)));
    for (std::size_t turn = 0;; ++turn) {
      char*& slot = window[turn % slots];
      if (turn >= slots) CHECK(intact(slot, 200, turn - slots));
      free(slot);
      const ssize_t length = read(channel.reader, &slot, sizeof slot);
      if (length != sizeof slot) return CHECK(length == 0);
    }
  });
  repeat_while_collecting([&](std::size_t turn) {
    char* block = filled_block(200, turn);
    CHECK(write(channel.writer, &block, sizeof block) == sizeof block);
  });
  channel.close_writer();
}
