// Programs with the classic bugs of freeing too soon. Each fails on glibc, and must be harmless
// under GLEANER_FREE=quarantine.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "tests/preload/scenario.h"

namespace {

constexpr std::size_t kSizes[] = {24, 200, 5000, 100 * kKiB, 600 * kKiB};

// Other owners come and go, through several cycles, and the last of them stay.
class Neighbours {
 public:
  explicit Neighbours(std::size_t size) : size_(size) {
    for (int round = 0; round < 4; ++round) {
      for (char* block : blocks_) free(block);
      blocks_.clear();
      if (on_gleaner()) collect();
      while (blocks_.size() < std::clamp<std::size_t>(kMiB / size, 8, 4000)) {
        blocks_.push_back(filled_block(size, 99));
      }
    }
  }
  Neighbours(const Neighbours&) = delete;
  ~Neighbours() {
    for (char* block : blocks_) free(block);
  }

  bool own(const char* address) const { return std::ranges::count(blocks_, address) > 0; }
  bool are_intact() const {
    return std::ranges::all_of(blocks_, [&](char* block) { return intact(block, size_, 99); });
  }

 private:
  std::size_t size_;
  std::vector<char*> blocks_;
};

char* freed_block(std::size_t size, std::size_t seed) {
  char* volatile block = filled_block(size, seed);
  free(block);
  return block;
}

// Whether most of some freed blocks that nothing points to are handed out again.
void expect_reuse(std::size_t size) {
  Hidden freed[64];
  for (Hidden& block : freed) block = Hidden(filled_block(size, 1));
  for (const Hidden& block : freed) free(block.get());
  scrub_stack();
  collect(), collect();
  std::vector<char*> blocks(20'000);
  for (char*& block : blocks) block = static_cast<char*>(malloc(size));
  const auto reused = [&](const Hidden& block) { return std::ranges::count(blocks, block.get()); };
  CHECK(std::ranges::count_if(freed, reused) >= 48);
  for (char* block : blocks) free(block);
}

struct Shape {
  virtual int corners() const { return 4; }
  long padding[5] = {};
};

struct Node {
  Node* next;
  char bytes[120];
};

}  // namespace

WORKLOAD(stale_read) {
  for (const std::size_t size : kSizes) {
    const char* middle = freed_block(size, 1) + size / 2;
    const Neighbours neighbours(size);
    CHECK(intact(middle - size / 2, size, 1));
  }
  expect_reuse(200);
}

WORKLOAD(stale_write) {
  for (const std::size_t size : kSizes) {
    char* stale = freed_block(size, 1);
    const Neighbours neighbours(size);
    fill(stale, size, 2);
    CHECK(neighbours.are_intact());
  }
}

WORKLOAD(stale_virtual_call) {
  Shape* volatile shape = new Shape;
  operator delete(shape);
  const Neighbours neighbours(sizeof(Shape));
  CHECK(shape->corners() == 4);
}

WORKLOAD(double_free_around_a_reuse) {
  for (const std::size_t size : kSizes) {
    char* stale = freed_block(size, 1);
    const Neighbours first(size);
    free(stale);
    const Neighbours second(size);
    CHECK(first.are_intact() && !first.own(stale) && !second.own(stale));
  }
  CHECK(stats().invalid_frees == std::size(kSizes));
}

WORKLOAD(stale_pointer_after_realloc) {
  for (const std::size_t size : kSizes) {
    for (const std::size_t next : {size * 3, size / 3}) {
      char* volatile stale = filled_block(size, 1);
      const Neighbours in_the_way(size);
      char* moved = static_cast<char*>(realloc(stale, next));
      const Neighbours neighbours(size);
      const Neighbours smaller(size / 2);
      CHECK(intact(stale, size, 1));
      free(moved);
    }
  }
}

WORKLOAD(stale_pointer_in_another_thread) {
  std::atomic<char*> handed = nullptr;
  std::atomic<int> stage = 0;
  const Thread user([&] {
    AWAIT(handed != nullptr);
    const char* stale = handed.exchange(nullptr);
    AWAIT(stage == 1);
    CHECK(intact(stale, 200, 1));
    stage = 2;
  });
  on_another_thread([&] {
    handed = freed_block(200, 1);
    AWAIT(handed == nullptr);
  });
  const Neighbours neighbours(200);
  stage = 1;
  AWAIT(stage == 2);
}

WORKLOAD(stale_pointer_in_a_freed_block) {
  Node* volatile head = nullptr;
  on_another_thread([&] {
    for (std::size_t node = 0; node < 100; ++node) {
      head = new Node{head, {}};
      fill(head->bytes, sizeof head->bytes, node);
    }
    for (Node* node = head; node != nullptr;) free(std::exchange(node, node->next));
  });
  const Neighbours neighbours(sizeof(Node));
  std::size_t count = 100;
  for (const Node* node = head; count > 0; node = node->next) {
    CHECK(intact(node->bytes, sizeof node->bytes, --count));
  }
}

// Stale pointers move about as the cycles run, and are written into blocks of every age.
WORKLOAD(stale_pointers_on_the_move) {
  constexpr std::size_t kHolders = 5000;
  std::vector<char**> holders(kHolders);
  for (char**& holder : holders) holder = new char*(freed_block(48, 7));
  const std::uint64_t enough = stats().confirmed_cycles + 12;
  std::uint64_t dice = 1;
  for (std::size_t turn = 0; on_gleaner() ? stats().confirmed_cycles < enough : turn < 1000;
       ++turn) {
    dice = dice * 6364136223846793005 + 1442695040888963407;
    char**& one = holders[(dice >> 33) % kHolders];
    char**& other = holders[(dice >> 45) % kHolders];
    std::swap(*one, *other);
    CHECK(intact(*one, 48, 7));
    if (turn % 8 == 0) *other = freed_block(48, 7);
    char* const stale = std::exchange(*one, nullptr);
    delete std::exchange(one, new char*(stale));
    free(filled_block(48, 8));
  }
}

// Slots that a sweep has just reclaimed are allocated and freed before its cycle ends.
WORKLOAD(stale_pointers_among_leaks) {
  constexpr std::size_t kStale = 20'000;
  static char* stale[kStale];
  const std::uint64_t enough = stats().confirmed_cycles + 100;
  for (std::size_t turn = 0; turn % 64 != 0 || stats().confirmed_cycles < enough; ++turn) {
    char*& block = stale[turn % kStale];
    CHECK(block == nullptr || intact(block, 48, turn - kStale));
    block = freed_block(48, turn);
    for (int leaks = 0; leaks < 3; ++leaks) memset(malloc(48), 1, 48);
  }
}

// The only pointers to the freed blocks are in blocks that no scan can reach.
WORKLOAD(stale_pointer_in_hidden_memory) {
  constexpr std::size_t kHolders = 256;
  constexpr std::size_t kHolderSize = 16 * kKiB;
  static char* live[kHolders];
  static char** inner[kHolders];
  static Hidden holders[kHolders];
  const auto pointers = [](std::size_t index) {
    return reinterpret_cast<char**>(holders[index].get() + kPage);
  };
  on_another_thread([&] {
    for (std::size_t index = 0; index < kHolders; ++index) {
      holders[index] = Hidden(calloc(1, kHolderSize));
      pointers(index)[0] = freed_block(200, index);
      pointers(index)[1] = live[index] = filled_block(200, index);
      inner[index] = new char*(freed_block(200, index));
      pointers(index)[3] = reinterpret_cast<char*>(inner[index]);
    }
  });
  if (on_gleaner()) collect(), collect();
  if (argument(0) != 0) CHECK(stats().parked_bytes > kHolders * kHolderSize / 2);
  on_another_thread([&] {
    for (char**& block : inner) delete std::exchange(block, nullptr);
    for (char*& block : live) free(std::exchange(block, nullptr));
    for (std::size_t index = 0; index < kHolders; index += 2) {
      pointers(index)[2] = freed_block(200, index);
    }
  });
  const Neighbours neighbours(200);
  for (std::size_t index = 0; index < kHolders; ++index) {
    CHECK(intact(*reinterpret_cast<char**>(pointers(index)[3]), 200, index));
    for (std::size_t which = 0; which < 3 - index % 2; ++which) {
      CHECK(intact(pointers(index)[which], 200, index));
    }
  }
}

// A change of credentials cancels the cycle in progress. Here one comes in every cycle for leaks,
// just after the one for the quarantine has ended.
WORKLOAD(change_credentials_in_each_cycle_for_leaks) {
  std::vector<void**> nodes(1'000'000);
  for (void**& node : nodes) node = new void*;
  std::ranges::shuffle(nodes, std::minstd_rand());
  void* volatile head = nullptr;
  for (void**& node : nodes) {
    *node = head;
    head = std::exchange(node, nullptr);
  }
  collect();
  std::atomic<bool> collected = false;
  std::uint64_t seen = stats().cycles;
  const Thread changer([&] {
    for (int changes = 0; !collected; ++changes) {
      CHECK(changes < 8);
      AWAIT(collected || stats().cycles > seen);
      seen = stats().cycles;
      CHECK(setuid(getuid()) == 0);
    }
  });
  collect();
  collected = true;
}

WORKLOAD(free_badly_again_and_again) {
  static long global[8];
  long local[8];
  for (long turn = 0; turn < argument(0); ++turn) {
    char* block = filled_block(100, 1);
    char* stale = freed_block(100, 1);
    void* volatile addresses[] = {stale, block + 16, global, local};
    for (void* address : addresses) free(address);
    free(realloc(addresses[0], 5000));
    CHECK(intact(block, 100, 1));
    free(block);
  }
}

// The rest are correct programs. They free as many MiB as they are told, and print their peak.

WORKLOAD(free_without_end) {
  constexpr std::size_t kMixed[] = {16, 48, 48, 200, 1000, 1000, 9000, 9000, 70'000, 600'000};
  for (std::size_t freed = 0, turn = 0; freed < argument(0) * kMiB; ++turn) {
    const std::size_t size = turn % 1000 == 0 ? 6 * kMiB : kMixed[turn % (turn % 13 == 0 ? 10 : 8)];
    free(memset(malloc(size), 1, size));
    freed += size;
  }
  printf("peak=%ld cycles=%lu\n", status_field("VmHWM:") * kKiB, stats().confirmed_cycles);
}

// Each small leak points to a buffer that was duly freed. It is in no hurry, so that its peak says
// what the leaks hold, and not how much of a CPU the collector had.
WORKLOAD(free_buffers_and_leak_their_owners) {
  constexpr std::size_t kBuffer = 4000;
  for (std::size_t freed = 0; freed < argument(0) * kMiB; freed += kBuffer) {
    void** volatile owner = new void*(memset(malloc(kBuffer), 1, kBuffer));
    free(*owner);
    if (freed % kMiB < kBuffer) usleep(2000);
  }
  printf("peak=%ld cycles=%lu\n", status_field("VmHWM:") * kKiB, stats().confirmed_cycles);
}

WORKLOAD(free_blocks_that_all_differ) {
  for (std::size_t turn = 0; turn < argument(0) * kMiB / 200; ++turn) {
    auto* block = static_cast<std::size_t*>(malloc(200));
    *block = turn;
    free(block);
  }
}

WORKLOAD(free_without_end_in_a_sandbox) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_tgsigqueueinfo, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{std::size(steps), steps};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  scenario_free_without_end();
}

// Blocks of as many MiB as it is told, which cost addresses and hardly any memory.
WORKLOAD(free_huge_blocks) {
  const rlimit limit{argument(1) * kMiB, argument(1) * kMiB};
  CHECK(argument(1) == 0 || setrlimit(RLIMIT_AS, &limit) == 0);
  for (int turn = 0; turn < 600; ++turn) {
    char* block = static_cast<char*>(malloc(argument(0) * kMiB));
    CHECK(block != nullptr);
    *block = 1;
    free(block);
  }
  CHECK(status_field("VmSize:") * kKiB < 256 * kKiB * kMiB);
}

// One stale pointer leads, through the freed nodes of a queue, to every node that it ever had.
WORKLOAD(free_a_queue_behind_a_stale_pointer) {
  Node* tail = new Node{};
  Node* volatile stale = tail;
  for (std::size_t freed = 0; freed < argument(0) * kMiB; freed += sizeof(Node)) {
    tail->next = new Node{};
    delete std::exchange(tail, tail->next);
  }
  CHECK(stale->bytes[0] == 0);
  printf("peak=%ld cycles=%lu\n", status_field("VmHWM:") * kKiB, stats().confirmed_cycles);
}
