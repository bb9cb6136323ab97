// usage: collector-malloc WORKLOAD LIVE_BYTES ALLOCATED_BYTES SKIP_PERCENT THREADS SEED
//
// Prints a line "name value" for each result, and a timeline for `requests`. workloads.go is its
// twin, step for step: both draw the same random numbers, so a checksum that differs means that a
// live block was damaged.
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <new>
#include <string_view>
#include <utility>

#include "bench/collector/heap.h"
#include "bench/collector/timeline.h"
#include "bench/random.h"

namespace bench {
namespace {

struct Settings {
  std::uint64_t live;
  std::uint64_t allocated;
  std::uint64_t skip_percent;
  Random random;
};

void report(const char* name, double value) { std::printf("%s %.9g\n", name, value); }

template <typename T, typename... Fields>
T* make(Fields... fields) {
  return new (heap::allocate(sizeof(T))) T{fields...};
}

template <typename T>
T** make_pointers(std::uint64_t count) {
  return new (heap::allocate(count * sizeof(T*))) T* [count] {};
}

struct Tree {
  Tree* left;
  Tree* right;
  std::uint64_t size;
  std::uint64_t unused = 0;
};

Tree* grow_tree(std::uint64_t size) {
  if (size == 0) return nullptr;
  Tree* left = grow_tree(size / 2);
  return make<Tree>(left, grow_tree(size - 1 - size / 2), size);
}

std::uint64_t sum_of(const Tree* tree) {
  return tree == nullptr ? 0 : tree->size + sum_of(tree->left) + sum_of(tree->right);
}

// One tree stays; trees of 31 to 131071 nodes are built, walked and never freed.
std::uint64_t trees(Settings& settings) {
  const double start = seconds_now();
  const Tree* kept = grow_tree(settings.live / sizeof(Tree));
  std::uint64_t checksum = 0;
  for (std::uint64_t turn = 0, bytes = 0; bytes < settings.allocated; ++turn) {
    const std::uint64_t size = (std::uint64_t{32} << (turn % 7 * 2)) - 1;
    for (std::uint64_t copy = 0; copy < 131071 / size; ++copy, bytes += size * sizeof(Tree)) {
      checksum += sum_of(grow_tree(size));
    }
  }
  report("seconds", seconds_now() - start);
  return checksum + sum_of(kept);
}

// The first collection also clears away what building left behind, so it is not timed.
void time_full_collection() {
  heap::collect();
  const std::uint64_t cycles = heap::totals().cycles;
  const double start = seconds_now();
  heap::collect();
  report("collection_ms", (seconds_now() - start) * 1e3);
  if (heap::totals().cycles == cycles) {
    std::fputs("no collection ran\n", stderr);
    std::exit(1);
  }
}

struct Node {
  Node* next;
  std::uint64_t value;
  std::array<Node*, 3> edges{};
  std::array<std::uint64_t, 3> unused{};
};

std::uint64_t sum_of(const Node* node) {
  std::uint64_t checksum = 0;
  for (; node != nullptr; node = node->next) checksum = checksum * 31 + node->value;
  return checksum;
}

Node* grow_list(const Settings& settings) {
  Node* head = nullptr;
  for (std::uint64_t i = 0; i < settings.live / sizeof(Node); ++i) head = make<Node>(head, i);
  return head;
}

std::uint64_t list(Settings& settings) {
  const Node* head = grow_list(settings);
  time_full_collection();
  return sum_of(head);
}

// Growth with no leak: whatever a collector does here is wasted.
std::uint64_t grow(Settings& settings) {
  const double start = seconds_now();
  const Node* head = grow_list(settings);
  report("seconds", seconds_now() - start);
  return sum_of(head);
}

// A list in random order keeps every node reachable, and each has three more random edges.
std::uint64_t graph(Settings& settings) {
  const std::uint64_t count = settings.live / sizeof(Node);
  Node** nodes = make_pointers<Node>(count);
  for (std::uint64_t i = 0; i < count; ++i) {
    nodes[i] = make<Node>(nullptr, i);
    std::swap(nodes[i], nodes[settings.random.below(i + 1)]);
  }
  for (std::uint64_t i = 0; i < count; ++i) {
    if (i + 1 < count) nodes[i]->next = nodes[i + 1];
    for (Node*& edge : nodes[i]->edges) edge = nodes[settings.random.below(count)];
  }
  const Node* head = nodes[0];
  std::fill_n(nodes, count, nullptr);  // A stale pointer to the index must not be a short cut.
  heap::release(nodes);
  time_full_collection();
  return sum_of(head);
}

std::uint64_t data(Settings& settings) {
  using Chunk = std::array<std::uint64_t, 512>;
  const std::uint64_t count = settings.live / sizeof(Chunk);
  Chunk** chunks = make_pointers<Chunk>(count);
  for (std::uint64_t i = 0; i < count; ++i) {
    chunks[i] = make<Chunk>();
    for (std::uint64_t& word : *chunks[i]) word = settings.random.next();
  }
  time_full_collection();
  std::uint64_t checksum = 0;
  for (std::uint64_t i = 0; i < count; ++i) checksum += chunks[i]->front();
  return checksum;
}

struct Entry;
struct Value {
  Entry* owner;
  std::uint64_t version;
  std::array<std::uint64_t, 22> unused{};
};
struct Entry {
  Entry* next;
  std::uint64_t key;
  Value* value = nullptr;
  std::array<Entry*, 5> related{};
};

// Two of the temporaries share a size with the long-lived values, and one with the entries.
constexpr std::array<std::size_t, 8> kTemporaryBytes{32, 48, 64, 96, 128, 192, 192, 256};
constexpr std::uint64_t kRequestBytes = 1008 + sizeof(Value);

class Table {
 public:
  explicit Table(Settings& settings)
      : settings_(settings),
        keys_(settings.live / (sizeof(Entry) + sizeof(Value))),
        buckets_(make_pointers<Entry>(keys_)) {
    for (std::uint64_t key = 0; key < keys_; ++key) {
      Entry* entry = bucket(key) = make<Entry>(bucket(key), key);
      entry->value = make<Value>(entry, key);
      for (Entry*& other : entry->related) other = find(settings_.random.below(key + 1));
    }
  }

  // Looks up a random key, makes the temporaries, and replaces the key's value.
  std::uint64_t serve(std::uint64_t request) {
    Entry* entry = find(settings_.random.below(keys_));
    for (std::size_t i = 0; i < temporaries_.size(); ++i) {
      temporaries_[i] = static_cast<Entry**>(heap::allocate(kTemporaryBytes[i]));
      temporaries_[i][0] = temporaries_[i][kTemporaryBytes[i] / sizeof(Entry*) - 1] = entry;
    }
    const std::uint64_t answer = entry->value->version + entry->related[request % 5]->key;
    release_or_skip(std::exchange(entry->value, make<Value>(entry, request)));
    for (Entry** temporary : temporaries_) release_or_skip(temporary);
    return answer;
  }

 private:
  Entry*& bucket(std::uint64_t key) { return buckets_[Random(key).below(keys_)]; }

  Entry* find(std::uint64_t key) {
    Entry* entry = bucket(key);
    while (entry->key != key) entry = entry->next;
    return entry;
  }

  void release_or_skip(void* block) {
    if (settings_.skip_percent == 100) return;
    if (settings_.random.below(100) >= settings_.skip_percent) heap::release(block);
  }

  Settings& settings_;
  std::uint64_t keys_;
  Entry** buckets_;
  std::array<Entry**, kTemporaryBytes.size()> temporaries_{};
};

std::uint64_t requests(Settings& settings) {
  static Table table(settings);  // Static, so that the temporaries cannot be optimised away.
  const std::uint64_t count = settings.allocated / kRequestBytes + 1;
  std::uint64_t checksum = 0;
  static Timeline timeline;
  for (std::uint64_t request = 0; request < count; ++request) {
    checksum += table.serve(request);
    timeline.note_request();
  }
  report("million_requests_per_second", static_cast<double>(count) / timeline.seconds() / 1e6);
  report("worst_request_ms", timeline.worst_request() * 1e3);
  timeline.print();
  return checksum;
}

void* mostly_idle(void*) {
  while (true) {
    usleep(100'000);
    heap::release(heap::allocate(64));
  }
}

constexpr std::array<std::pair<std::string_view, std::uint64_t (*)(Settings&)>, 6> kWorkloads{{
    {"trees", trees},
    {"graph", graph},
    {"list", list},
    {"data", data},
    {"grow", grow},
    {"requests", requests},
}};

int run(std::uint64_t (*workload)(Settings&), char** numbers) {
  const auto number = [numbers](int index) { return std::strtoull(numbers[index], nullptr, 10); };
  Settings settings{number(0), number(1), number(2), Random(number(4))};
  heap::start();
  for (std::uint64_t threads = 1; threads < number(3); ++threads) {
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, mostly_idle, nullptr) != 0) std::abort();
  }
  std::printf("checksum %" PRIu64 "\n", workload(settings));
  if (const heap::Totals totals = heap::totals(); totals.cycles > 0) {
    report("cycles", static_cast<double>(totals.cycles));
    report("longest_stop_ms", totals.longest_stop * 1e3);
  }
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  for (const auto& [name, workload] : bench::kWorkloads) {
    if (argc == 7 && name == argv[1]) return bench::run(workload, argv + 2);
  }
  std::fprintf(stderr, "usage: %s WORKLOAD LIVE_BYTES ALLOCATED_BYTES SKIP_PERCENT THREADS SEED\n",
               argv[0]);
  return 2;
}
