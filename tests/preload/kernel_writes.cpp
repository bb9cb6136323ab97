// The kernel writes to the heap whenever it likes, and the program's page settings stand.
#include <dirent.h>
#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <ucontext.h>

#include "tests/preload/async_io.h"
#include "tests/preload/cpu.h"
#include "tests/preload/scenario.h"

namespace {

// Pages that only the kernel writes, so that they are still protected when it does.
class Targets {
 public:
  template <class T = char>
  T* at(std::size_t turn) const {
    return reinterpret_cast<T*>(block_ + turn % kCount * kStride);
  }

 private:
  static constexpr std::size_t kCount = 256;
  static constexpr std::size_t kStride = 3 * kPage - 8;  // Most writes cross a page edge.
  char* block_ = filled_block(kCount * kStride, 0);
};

int file_of(std::size_t size, std::size_t seed) {
  const int file = temporary_file();
  CHECK(write(file, filled_block(size, seed), size) == static_cast<ssize_t>(size));
  return file;
}

long inline_read(long file, void* buffer, std::size_t size) {
  return inline_call(SYS_read, {file, reinterpret_cast<long>(buffer), static_cast<long>(size)});
}

// Finds out through a system call, which fails where the program would fault.
bool writable(char* address) {
  static const int zeros = open("/dev/zero", O_RDONLY);
  return read(zeros, address, 1) == 1;
}

bool has_flag(const void* address, const char* flag) {
  FILE* smaps = fopen("/proc/self/smaps", "r");
  CHECK(smaps != nullptr);
  bool inside = false;
  bool found = false;
  for (char line[512]; fgets(line, sizeof line, smaps) != nullptr;) {
    void* start = nullptr;
    void* end = nullptr;
    if (sscanf(line, "%p-%p ", &start, &end) == 2) inside = start <= address && address < end;
    if (inside && strncmp(line, "VmFlags:", 8) == 0) found = strstr(line, flag) != nullptr;
  }
  fclose(smaps);
  return found;
}

char* filled_pages(std::size_t size, std::size_t seed) {
  auto* block = static_cast<char*>(aligned_alloc(kPage, size));
  fill(block, size, seed);
  return block;
}

void write_every_second_page(std::size_t size) {
  char* block = filled_pages(size, 0);
  repeat_while_collecting([&](std::size_t turn) {
    for (std::size_t at = 0; at < size; at += 2 * kPage) {
      CHECK(intact(block + at, 1, turn));
      fill(block + at, 1, turn + 1);
      // The program must still be able to make mappings of its own.
      if (at % kMiB == 0) CHECK(munmap(map_pages(kPage, MAP_SHARED), kPage) == 0);
    }
  });
}

}  // namespace

SCENARIO(read_into_the_heap) {
  const Targets targets;
  const Pipe channel;
  repeat_while_collecting([&](std::size_t turn) {
    char data[kPage];
    fill(data, kPage, turn);
    CHECK(write(channel.writer, data, kPage) == kPage);
    char* target = targets.at(turn);
    const long length = turn % 3 == 0   ? read(channel.reader, target, kPage)
                        : turn % 3 == 1 ? syscall(SYS_read, channel.reader, target, kPage)
                                        : inline_read(channel.reader, target, kPage);
    CHECK(length == kPage && intact(target, kPage, turn));
  });
}

SCENARIO(fread_and_readdir) {
  const Targets targets;
  FILE* file = fdopen(file_of(2 * kPage + 100, 4), "r");
  DIR* directory = opendir("/");
  const auto count_entries = [&] {
    std::size_t count = 0;
    rewinddir(directory);
    errno = 0;
    while (readdir(directory) != nullptr) ++count;
    CHECK(errno == 0);
    return count;
  };
  const std::size_t entries = count_entries();
  repeat_while_collecting([&](std::size_t turn) {
    rewind(file);
    CHECK(fread(targets.at(turn), 1, 2 * kPage + 100, file) == 2 * kPage + 100);
    CHECK(intact(targets.at(turn), 2 * kPage + 100, 4));
    CHECK(count_entries() == entries);
  });
}

SCENARIO(recvmsg_into_the_heap) {
  const Targets targets;
  const Pipe channel(SOCK_DGRAM);
  auto* parts = new iovec[2];
  auto* message = new msghdr{};
  message->msg_iov = parts;
  message->msg_iovlen = 2;
  repeat_while_collecting([&](std::size_t turn) {
    char data[200];
    fill(data, 200, turn);
    CHECK(send(channel.writer, data, 200, 0) == 200);
    parts[0] = {targets.at(turn), 100};
    parts[1] = {targets.at(turn + 100), 100};
    CHECK(recvmsg(channel.reader, message, 0) == 200);
    CHECK(intact(targets.at(turn), 100, turn) && intact(targets.at(turn + 100), 100, turn));
  });
}

SCENARIO(stat_ioctl_and_futex_into_the_heap) {
  const Targets targets;
  const Pipe channel;
  CHECK(write(channel.writer, "abc", 3) == 3);
  repeat_while_collecting([&](std::size_t turn) {
    auto* status = targets.at<struct stat>(3 * turn);
    CHECK(stat("/", status) == 0 && S_ISDIR(status->st_mode));
    int* waiting = targets.at<int>(3 * turn + 1);
    CHECK(ioctl(channel.reader, FIONREAD, waiting) == 0 && *waiting == 3);
    int* word = targets.at<int>(3 * turn + 2);
    const int set_to_seven = FUTEX_OP(FUTEX_OP_SET, 7, FUTEX_OP_CMP_EQ, 0);
    CHECK(syscall(SYS_futex, word, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, set_to_seven) == 0);
    CHECK(*word == 7);
  });
}

// Without stress, the readers are asleep in the kernel before gleaner has a thread.
SCENARIO(read_that_blocked_before_the_cycle) {
  const Targets targets;
  Pipe direct;
  Pipe buffered;
  std::atomic<pid_t> ids[2] = {};
  std::atomic<bool> done = false;
  const auto keep_reading = [&](std::size_t index, auto receive) {
    ids[index] = gettid();
    for (std::size_t turn = 0; !done; ++turn) {
      char* target = targets.at(2 * turn + index);
      if (receive(target) != kPage) return CHECK(done);
      CHECK(intact(target, kPage, turn));
    }
  };
  FILE* stream = fdopen(buffered.reader, "r");
  const Thread first(
      [&] { keep_reading(0, [&](char* into) { return read(direct.reader, into, kPage); }); });
  const Thread second(
      [&] { keep_reading(1, [&](char* into) { return fread(into, 1, kPage, stream); }); });
  for (const auto& id : ids) await_asleep(id);
  leak_and_collect();
  repeat_while_collecting([&](std::size_t turn) {
    char data[kPage];
    fill(data, kPage, turn);
    CHECK(write(direct.writer, data, kPage) == kPage);
    CHECK(write(buffered.writer, data, kPage) == kPage);
    nap(300'000);
  });
  done = true;
  direct.close_writer();
  buffered.close_writer();
}

SCENARIO(signal_stack_from_malloc) {
  static std::atomic<std::size_t> calls = 0;
  static stack_t stack{nullptr, 0, 64 * kKiB};
  const auto on_stack = [](int, siginfo_t*, void*) {
    stack_t current;
    CHECK(sigaltstack(nullptr, &current) == 0);
    CHECK(current.ss_sp == stack.ss_sp && current.ss_flags == SS_ONSTACK);
    ++calls;
  };
  handle(SIGUSR1, on_stack, SA_ONSTACK);
  char* stacks[8];
  for (char*& block : stacks) block = filled_block(stack.ss_size, 0);
  repeat_while_collecting([&](std::size_t turn) {
    stack.ss_sp = stacks[turn / 4 % 8];
    CHECK(sigaltstack(&stack, nullptr) == 0);
    nap(50'000);
    CHECK(raise(SIGUSR1) == 0 && calls == turn + 1);
  });
}

SCENARIO(signals_on_coroutine_stacks_from_malloc) {
  static std::atomic<std::size_t> calls = 0;
  static ucontext_t scheduler;
  static ucontext_t coroutines[16];
  static ucontext_t* current = nullptr;
  handle(SIGUSR1, [](int, siginfo_t*, void*) { ++calls; });
  for (ucontext_t& coroutine : coroutines) {
    CHECK(getcontext(&coroutine) == 0);
    coroutine.uc_stack = {malloc(64 * kKiB), 0, 64 * kKiB};
    const auto body = [] {
      for (;;) CHECK(raise(SIGUSR1) == 0 && swapcontext(current, &scheduler) == 0);
    };
    makecontext(&coroutine, body, 0);
  }
  repeat_while_collecting([](std::size_t turn) {
    current = &coroutines[turn % 16];
    CHECK(swapcontext(&scheduler, current) == 0 && calls == turn + 1);
  });
}

SCENARIO(io_uring_writes_later) {
  const Targets targets;
  const RingChannel channel;
  Ring ring;
  repeat_while_collecting([&](std::size_t turn) {
    char data[kPage];
    fill(data, kPage, turn);
    ring.submit(IORING_OP_READ, channel.reader, targets.at(turn), kPage);
    nap(300'000);
    CHECK(write(channel.writer, data, kPage) == kPage);
    CHECK(ring.complete().res == kPage && intact(targets.at(turn), kPage, turn));
  });
}

// Nothing but the kernel points at the buffer, and a parked copy would never see the read.
SCENARIO(io_uring_fixed_buffer_stays_put) {
  const std::size_t size = 512 * kKiB;
  const int file = file_of(size, 9);
  Ring ring;
  Hidden buffer;
  on_another_thread([&] {
    char* pages = filled_pages(size, 0);
    ring.pin(pages, size);
    buffer = Hidden(pages);
  });
  leak_and_collect();
  leak_and_collect();
  ring.submit(IORING_OP_READ_FIXED, file, buffer.get(), size);
  CHECK(ring.complete().res == size && intact(buffer.get(), size, 9));
}

SCENARIO(direct_io_through_pinned_pages) {
  const std::size_t size = 16 * kPage;
  const int file = temporary_file(O_DIRECT);
  char* buffer = filled_pages(size, 0);
  for (std::size_t seed = 0; seed < 3; ++seed) {
    CHECK(write(file, filled_pages(size, seed), size) == size);
  }
  const Aio aio;
  repeat_while_collecting([&](std::size_t turn) {
    const auto offset = static_cast<off_t>(turn % 3 * size);
    iocb request{};
    request.aio_fildes = file;
    request.aio_buf = reinterpret_cast<std::uintptr_t>(buffer);
    request.aio_nbytes = size;
    request.aio_offset = offset;
    if (turn % 2 == 0) aio.submit(&request);
    CHECK((turn % 2 == 0 ? aio.complete().res : pread(file, buffer, size, offset)) == size);
    CHECK(intact(buffer, size, turn % 3));
  });
}

SCENARIO(guard_pages_in_blocks_stand) {
  char* block = filled_pages(4 * kPage, 0);
  CHECK(mprotect(block, kPage, PROT_NONE) == 0);
  repeat_while_collecting([&](std::size_t turn) {
    const bool open = turn % 2 == 0;
    CHECK(mprotect(block + 2 * kPage, kPage, open ? PROT_READ | PROT_WRITE : PROT_READ) == 0);
    nap(100'000);
    fill(block + kPage, kPage, turn);
    CHECK(!writable(block) && writable(block + kPage) && writable(block + 2 * kPage) == open);
  });
}

SCENARIO(code_in_a_block_stays_executable) {
  auto* code = reinterpret_cast<unsigned char*>(filled_pages(kPage, 0));
  CHECK(mprotect(code, kPage, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  repeat_while_collecting([&](std::size_t turn) {
    const auto value = static_cast<int>(turn);
    write_function(code, value);
    nap(50'000);
    CHECK(reinterpret_cast<int (*)()>(code)() == value);
  });
}

SCENARIO(mlock_and_madvise_settings_stand) {
  const std::size_t size = 8 * kPage;
  char* locked = filled_pages(size, 1);
  char* secret = filled_pages(size, 2);
  char* dropped = filled_pages(size, 3);
  CHECK(mlock(locked, size) == 0 && madvise(secret, size, MADV_DONTDUMP) == 0);
  repeat_while_collecting([&](std::size_t turn) {
    fill(locked, size, turn), fill(secret, size, turn), fill(dropped, size, turn);
    CHECK(madvise(dropped, size, MADV_DONTNEED) == 0 && dropped[size / 2] == 0);
  });
  CHECK(has_flag(locked, " lo") && has_flag(secret, " dd"));
}

// More islands of dirty pages than the default vm.max_map_count allows.
SCENARIO(writing_every_second_page) { write_every_second_page(288 * kMiB); }

SCENARIO(writing_every_second_page_with_few_mappings_left) {
  FILE* setting = fopen("/proc/sys/vm/max_map_count", "r");
  std::size_t limit = 0;
  CHECK(setting != nullptr && fscanf(setting, "%zu", &limit) == 1);
  const std::size_t pages = limit - 2000;
  auto* area = static_cast<char*>(
      mmap(nullptr, pages * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (std::size_t i = 0; i < pages; i += 2)
    CHECK(mprotect(area + i * kPage, kPage, PROT_READ) == 0);
  write_every_second_page(32 * kMiB);
}
