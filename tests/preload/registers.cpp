// Pointers that are in no memory at all, or never stay in one place.
#include <optional>
#include <utility>

#include "tests/preload/cpu.h"
#include "tests/preload/scenario.h"

namespace {

void expect_kept_by(Holder holder) {
  Kept kept(holder.count);
  std::atomic<int> state = 0;
  const Thread thread([&] { holder.hold(kept.pointers(), &state); });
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

SCENARIO(pointer_in_a_register_of_a_blocked_thread) { expect_kept_by(kSavedRegisters); }

SCENARIO(pointer_in_a_register_of_a_running_thread) { expect_kept_by(kScratchRegisters); }

#ifdef __x86_64__
SCENARIO(pointer_in_the_red_zone) { expect_kept_by(kRedZone); }
#endif

SCENARIO(pointer_in_any_vector_lane) { for_each_vector_holder(expect_kept_by); }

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
