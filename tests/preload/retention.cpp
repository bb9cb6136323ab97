// What must not keep a leak alive.
#include <sys/epoll.h>

#include "tests/preload/scenario.h"

namespace {

constexpr std::size_t kCount = 1024;
constexpr std::size_t kSize = 2000;

// Leaks the blocks of an array, of which the caller leaves stale copies somewhere.
template <class Litter>
[[gnu::noinline]] Leak leak_with(Litter litter, std::size_t size = kSize) {
  auto** blocks = static_cast<char**>(map_pages(kCount * sizeof(char*)));
  for (std::size_t i = 0; i < kCount; ++i) blocks[i] = filled_block(size, i);
  const Leak leak(blocks, kCount);
  litter(blocks);
  CHECK(munmap(blocks, kCount * sizeof(char*)) == 0);
  return leak;
}

[[gnu::noinline]] void copy_to_a_deep_frame(
    char* const* blocks, void (*then)() = [] {}) {
  char* volatile frame[8 * kCount];  // The copies lie far below anything that a later call wipes.
  for (std::size_t i = 0; i < kCount; ++i) frame[i] = blocks[i];
  then();
  CHECK(frame[0] == blocks[0]);
}

void allocate_afresh() { free(malloc(7000)); }

void copy_head_to_a_deep_frame(char* head) {
  char* heads[kCount] = {head};
  copy_to_a_deep_frame(heads);
  explicit_bzero(heads, sizeof heads);
}

void expect_collection_beside_noise(std::size_t size) {
  auto* volatile noise = static_cast<std::uint64_t*>(malloc(size));
  std::uint64_t state = 0;
  for (std::size_t i = 0; i < size / sizeof state; ++i) {
    std::uint64_t mixed = state += 0x9e37'79b9'7f4a'7c15;  // SplitMix64.
    mixed = (mixed ^ mixed >> 30) * 0xbf58'476d'1ce4'e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d0'49bb'1331'11eb;
    noise[i] = mixed ^ mixed >> 31;
  }
  leak_and_collect();
  free(noise);
}

}  // namespace

SCENARIO(old_pointers_in_freed_blocks) {
  leak_with([](char** blocks) {
    void* holders[kCount / 8];
    for (std::size_t i = 0; i < kCount / 8; ++i)
      holders[i] = memcpy(malloc(64), blocks + 8 * i, 64);
    for (void* holder : holders) free(holder);
  }).expect_gone();
}

SCENARIO(old_pointers_in_recycled_blocks) {
  leak_and_collect();  // Blocks are only cleared in a process that has been collected.
  static void* volatile recycled[kCount / 8];
  leak_with([](char** blocks) {
    for (std::size_t i = 0; i < kCount / 8; ++i)
      recycled[i] = memcpy(malloc(64), blocks + 8 * i, 64);
    for (void* holder : recycled) free(holder);
    for (void* volatile& holder : recycled) holder = malloc(64);
  }).expect_gone();
}

SCENARIO(old_pointers_in_dead_frames) {
  const auto litter = [](char** blocks) { copy_to_a_deep_frame(blocks); };
  leak_with(litter).expect_gone();
  const Thread other([&] { leak_with(litter).expect_gone(); });
}

// The thread last allocated from deeper down, and has slept since.
SCENARIO(old_pointers_in_dead_frames_of_an_idle_thread) {
  Pipe wake;
  std::atomic<Leak*> leak = nullptr;
  const Thread idle([&] {
    Leak made = leak_with([](char** blocks) { copy_to_a_deep_frame(blocks, allocate_afresh); });
    scrub_stack();
    leak = &made;
    char byte = 0;
    CHECK(read(wake.reader, &byte, 1) == 0);
  });
  AWAIT(leak != nullptr);
  leak.load()->expect_gone();
  wake.close_writer();
}

SCENARIO(old_pointers_on_a_dead_threads_stack) {
  leak_with([](char** blocks) {
    // gleaner sees a thread end only if it has allocated.
    on_another_thread([&] { allocate_afresh(), copy_to_a_deep_frame(blocks); });
  }).expect_gone();
}

// Each block points at its own end, which is where the next one starts.
SCENARIO(end_pointers_do_not_chain_neighbours) {
  static char* volatile live[2];
  const std::size_t size = 2048;
  const auto litter = [](char** blocks) {
    for (std::size_t i = 0; i < kCount; ++i) {
      char* const range[] = {blocks[i], blocks[i] + size};
      memcpy(blocks[i] + 16, range, sizeof range);
    }
    live[0] = blocks[0];
    live[1] = blocks[kCount - 1];
  };
  leak_with(litter, size).expect_gone();
  CHECK(intact(live[0] + 32, size - 32, 0));
}

// Every node leads to the next, so one stale pointer to the head would keep them all.
SCENARIO(stale_pointer_to_a_leaked_queue) {
  [[maybe_unused]] static void* volatile recycled = nullptr;
  // glibc remembers a thread's argument. This keeps its address from passing to a queue.
  [[maybe_unused]] static void* volatile beside_argument = malloc(sizeof(void*));
  static const Pipe channel;
  void (*const ways[])(char*) = {
      copy_head_to_a_deep_frame,
      [](char* head) {
        on_another_thread([&] { allocate_afresh(), copy_head_to_a_deep_frame(head); });
      },
      // The freed block waits in this thread's cache.
      [](char* head) { free(memcpy(malloc(64), &head, sizeof head)); },
      [](char* head) {
        free(memcpy(malloc(64), &head, sizeof head));
        recycled = malloc(64);
      },
      [](char* head) {
        CHECK(write(channel.writer, &head, sizeof head) == sizeof head);
        CHECK(read(channel.reader, &head, sizeof head) == sizeof head);
      },
      [](char* head) {
        const int poller = epoll_create1(0);
        epoll_event event{EPOLLIN, {head}};
        CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, channel.reader, &event) == 0);
        CHECK(epoll_ctl(poller, EPOLL_CTL_DEL, channel.reader, &event) == 0);
      },
      // Closing ends the registration, and the next descriptor has the same number.
      [](char* head) {
        const int poller = epoll_create1(0);
        for (char* data : {head, static_cast<char*>(nullptr)}) {
          const Pipe connection;
          epoll_event event{EPOLLIN, {data}};
          CHECK(epoll_ctl(poller, EPOLL_CTL_ADD, connection.reader, &event) == 0);
        }
      },
  };
  for (const auto leave_behind : ways) {
    leak_with([&](char** blocks) {
      for (std::size_t i = 0; i + 1 < kCount; ++i) memcpy(blocks[i] + 16, blocks + i + 1, 8);
      leave_behind(blocks[0]);
    }).expect_gone();
  }
}

SCENARIO(leak_beside_random_bytes) { expect_collection_beside_noise(64 * kMiB); }

SCENARIO(leak_beside_gigabytes_of_random_bytes) { expect_collection_beside_noise(2048 * kMiB); }

SCENARIO(leaks_of_every_size_leave) {
  const std::size_t sizes[] = {16, 48, 500, 9000, 70'000, 300'000};
  for (const std::size_t size : sizes) Leak(32 + 2 * kMiB / size, size).expect_gone();
}
