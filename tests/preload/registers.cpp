// Pointers that are in no memory at all, or never stay in one place. x86-64 only.
#include <optional>
#include <utility>

#include "tests/preload/scenario.h"

// Each takes the pointers, sets `state` to 1, and holds them until it changes again.
using Holder = void(char* const* pointers, std::atomic<int>* state);
extern "C" Holder hold_in_saved_registers, hold_in_scratch_registers, hold_in_red_zone, hold_in_xmm,
    hold_in_ymm, hold_in_zmm;

asm(R"(
  .pushsection .text
  .macro spin
    movl $1, (%rsi)
  1:pause
    cmpl $1, (%rsi)
    je 1b
  .endm
  .macro load instruction, size, registers:vararg
    .irp register, \registers
      \instruction (%rdi), %\register
      add $\size, %rdi
    .endr
  .endm

hold_in_saved_registers:
  .irp register, rbx, rbp, r12, r13, r14, r15
    push %\register
  .endr
  load mov, 8, rbx, rbp, r12, r13, r14, r15
  mov %rsi, %rdi
  movl $1, (%rdi)
1:mov $202, %eax  # futex(state, FUTEX_WAIT, 1, NULL)
  xor %esi, %esi
  mov $1, %edx
  xor %r10d, %r10d
  syscall
  cmpl $1, (%rdi)
  je 1b
  .irp register, r15, r14, r13, r12, rbp, rbx
    pop %\register
  .endr
  ret

hold_in_scratch_registers:
  load mov, 8, rax, rcx, rdx, r8, r9, r10, r11
  spin
  ret

hold_in_red_zone:
  lea -128(%rsp), %rdx
1:mov (%rdi), %rax
  mov %rax, (%rdx)
  add $8, %rdi
  add $8, %rdx
  cmp %rsp, %rdx
  jne 1b
  xor %eax, %eax
  spin
  ret

hold_in_xmm:
  load movdqu, 16, xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7
  load movdqu, 16, xmm8, xmm9, xmm10, xmm11, xmm12, xmm13, xmm14, xmm15
  spin
  ret

hold_in_ymm:
  load vmovdqu, 32, ymm0, ymm3, ymm5, ymm7, ymm8, ymm11, ymm13, ymm15
  spin
  vzeroupper
  ret

hold_in_zmm:
  load vmovdqu64, 64, zmm1, zmm15, zmm16, zmm31
  spin
  vzeroupper
  ret
  .popsection
)");

namespace {

void expect_kept_by(Holder* holder, std::size_t count) {
  Kept kept(count);
  std::atomic<int> state = 0;
  const Thread thread([&] { holder(kept.pointers(), &state); });
  AWAIT(state == 1);
  CHECK(kept.survives());
  state = 2;
  syscall(SYS_futex, &state, 1 /* FUTEX_WAKE */, 1);
}

struct Node {
  std::atomic<Node*> child;
  std::size_t seed;
  char payload[80];
};

Node* new_node(std::size_t seed) {
  auto* node = new Node{nullptr, seed, {}};
  fill(node->payload, sizeof node->payload, seed);
  return node;
}

void check(const Node* node) { CHECK(intact(node->payload, sizeof node->payload, node->seed)); }

// Each node is in exactly one slot or in the hand of one thread, so every move takes the only
// pointer from a place that the marker may not have reached to one that it may have left behind.
class Shuffle {
 public:
  Shuffle() {
    for (std::size_t i = 0; i < kSlots; ++i) {
      Node* node = new_node(i);
      node->child = new_node(i + 1);
      slot(i) = node;
    }
  }

  void run(std::uint64_t random, const std::atomic<bool>& done, std::int64_t rest = 0) {
    Node* hand = new_node(random);
    hand->child = new_node(random + 1);
    while (!done) {
      random = random * 6364136223846793005 + 1442695040888963407;
      Node* child = hand->child.exchange(nullptr);
      hand = slot((random >> 33) % kSlots).exchange(with_child(hand, child, random));
      if (rest != 0) nap(rest);
      check(hand), check(hand->child);
    }
  }

  void check_all() {
    for (std::size_t i = 0; i < kSlots; ++i) check(slot(i)), check(slot(i).load()->child);
  }

 private:
  using Slot = std::atomic<Node*>;
  static constexpr std::size_t kSlots = 32 * 1024;
  static constexpr std::size_t kSlotsPerBlock = 64;

  // Parent and child change places, and now and then an old node moves under a new one.
  static Node* with_child(Node* parent, Node* child, std::uint64_t random) {
    if ((random >> 24) % 16 == 0) {
      delete child;
      child = new_node(random >> 40);
    }
    child->child = parent;
    return child;
  }

  // A half is in the heap, a quarter in globals and a quarter in a mapping.
  Slot& slot(std::size_t index) {
    static Slot globals[kSlots / 4];
    if (index % 4 == 0) return globals[index / 4];
    if (index % 4 == 1) return mapped_[index / 4];
    const std::size_t in_heap = index / 4 * 2 + index % 2;
    Slot*& block = blocks_[in_heap / kSlotsPerBlock];
    if (block == nullptr) block = new Slot[kSlotsPerBlock];
    return block[in_heap % kSlotsPerBlock];
  }

  Slot* mapped_ = static_cast<Slot*>(map_pages(kSlots / 4 * sizeof(Slot)));
  Slot* blocks_[kSlots / 2 / kSlotsPerBlock] = {};
};

}  // namespace

SCENARIO(pointer_in_a_register_of_a_blocked_thread) { expect_kept_by(hold_in_saved_registers, 6); }

SCENARIO(pointer_in_a_register_of_a_running_thread) {
  expect_kept_by(hold_in_scratch_registers, 7);
}

SCENARIO(pointer_in_the_red_zone) { expect_kept_by(hold_in_red_zone, 16); }

SCENARIO(pointer_in_any_vector_lane) {
  expect_kept_by(hold_in_xmm, 32);
  if (__builtin_cpu_supports("avx")) expect_kept_by(hold_in_ymm, 32);
  if (__builtin_cpu_supports("avx512f")) expect_kept_by(hold_in_zmm, 32);
}

SCENARIO(threads_shuffle_the_only_pointers) {
  Shuffle shuffle;
  std::atomic<bool> done = false;
  {
    const Thread first([&] { shuffle.run(1, done); });
    const Thread second([&] { shuffle.run(2, done); });
    const Thread third([&] { shuffle.run(3, done); });
    for (int i = 0; i < 6; ++i) leak_and_collect();
    done = true;
  }
  shuffle.check_all();
}

// Where many threads are quiet, they are stopped before the others.
SCENARIO(quiet_threads_shuffle_beside_a_busy_one) {
  Shuffle shuffle;
  std::atomic<bool> done = false;
  {
    const Thread busy([&] { shuffle.run(0, done); });
    std::array<std::optional<Thread>, 40> quiet;
    for (std::size_t i = 0; i < quiet.size(); ++i) {
      quiet[i].emplace([&, i] { shuffle.run(i + 1, done, 3 * kMillisecond); });
    }
    for (int i = 0; i < 6; ++i) leak_and_collect();
    done = true;
  }
  shuffle.check_all();
}

// Pages that join the heap in the middle of a cycle must not make the barrier forget the others.
SCENARIO(pointers_move_while_the_heap_grows) {
  constexpr std::size_t kCount = 200'000;
  auto** table = new char*[kCount];
  for (std::size_t i = 0; i < kCount; ++i) table[i] = filled_block(24, 7);
  std::uint64_t random = 1;
  // No leak runs alongside, so that the heap's end stays next to the table.
  for (int turn = 0; turn < 20; ++turn) {
    for (int i = 0; i < 200'000; ++i) {
      random = random * 6364136223846793005 + 1;
      std::swap(table[(random >> 20) % kCount], table[(random >> 42) % kCount]);
    }
    void* growth = malloc(5 * kMiB);
    nap(5 * kMillisecond);
    free(growth);
  }
  leak_and_collect();
  for (std::size_t i = 0; i < kCount; ++i) CHECK(intact(table[i], 24, 7));
}
