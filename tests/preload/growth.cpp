// Programs that grow in a given way and print what they saw, for the runner to judge.
#include "tests/preload/scenario.h"

namespace {

void report() {
  const gleaner_stats seen = stats();
  printf(
      "pid=%d threads=%ld rss=%zu peak=%zu cycles=%lu confirmed=%lu cancelled=%lu stops=%lu "
      "leaked=%lu parked=%lu reclaimed=%lu\n",
      getpid(), status_field("Threads:"), resident_bytes(), status_field("VmHWM:") * kKiB,
      seen.cycles, seen.confirmed_cycles, seen.cancelled_cycles, seen.stops, seen.leaked_bytes,
      seen.parked_bytes, seen.reclaimed_bytes);
  fflush(stdout);
}

void leak_mebibytes(long count) {
  for (long i = 0; i < count; ++i) Leak(1024, 1000);
}

void keep_mebibytes(long count) {
  static void* volatile head = nullptr;
  for (long i = 0; i < count * 1024; ++i) {
    void* next = head;
    head = memcpy(filled_block(1000, 0), &next, sizeof next);
  }
}

}  // namespace

// Allocates a gibibyte, never more than a few mebibytes of it at a time.
WORKLOAD(churn_without_growth) {
  char* window[256] = {};
  for (std::size_t turn = 0; turn < 128 * 1024; ++turn) {
    free(window[turn % 256]);
    window[turn % 256] = filled_block(1 + turn * 7919 % (16 * kKiB), turn);
  }
  report();
}

// Arguments: MiB to keep, MiB to leak, and milliseconds to wait for a cycle that may not come.
WORKLOAD(grow_and_wait) {
  keep_mebibytes(argument(0));
  leak_mebibytes(argument(1));
  const std::int64_t end = now() + argument(2) * kMillisecond;
  while (stats().cycles == 0 && now() < end) nap(kMillisecond);
  report();
}

// Arguments: MiB to keep and collect, MiB to leak after that, and milliseconds as above.
WORKLOAD(grow_after_a_cycle) {
  keep_mebibytes(argument(0));
  collect();
  report();
  const std::uint64_t cycles = stats().cycles;
  leak_mebibytes(argument(1));
  const std::int64_t end = now() + argument(2) * kMillisecond;
  while (stats().cycles == cycles && now() < end) nap(kMillisecond);
  report();
}

// The runner has put a folder of its own in the place of the cgroups.
WORKLOAD(grow_and_lower_the_cgroups_limit) {
  keep_mebibytes(64);
  collect();
  const std::uint64_t cycles = stats().cycles;
  leak_mebibytes(32);
  for (const char* name :
       {"/sys/fs/cgroup/fake/memory.max", "/sys/fs/cgroup/fake/memory.limit_in_bytes"}) {
    FILE* file = fopen(name, "w");
    CHECK(file != nullptr && fprintf(file, "%zu\n", 90 * kMiB) > 0 && fclose(file) == 0);
  }
  AWAIT(stats().cycles > cycles || !on_gleaner());
}

// Arguments: MiB to keep, MiB to leak, and whether the leak must then be untouched.
WORKLOAD(leak_and_ask) {
  keep_mebibytes(argument(0));
  const Leak leak(argument(1) * 1024, 1000);
  scrub_stack();
  collect();
  CHECK(argument(2) != 0 ? leak.untouched() : leak.gone());
  report();
}

WORKLOAD(collect_in_parent_and_child) {
  const auto leak_and_report = [] {
    leak_and_collect();
    report();
    exit(0);
  };
  CHECK(status_of(spawn(leak_and_report)) == 0);
  leak_and_report();
}

// Leaks at up to 500 MiB/s beside 32 MiB that stay live, and reports after each of as many
// gibibytes as the argument says.
WORKLOAD(leak_steadily) {
  keep_mebibytes(32);
  for (long gibibyte = 0; gibibyte < argument(0); ++gibibyte) {
    const std::int64_t start = now();
    std::size_t highest = 0;
    for (std::int64_t mebibyte = 1; mebibyte <= 1024; ++mebibyte) {
      leak_mebibytes(1);
      const std::size_t resident = resident_bytes();
      if (resident > highest) highest = resident;
      const std::int64_t ahead = start + mebibyte * 2 * kMillisecond - now();
      if (ahead > 0) nap(ahead);
    }
    printf("recent_peak=%zu ", highest);
    report();
  }
}

// Argument: 0 for a list that grows at its head, 1 at its tail, 2 for an array of pointers.
WORKLOAD(grow_a_structure) {
  struct Node {
    Node* next;
    char payload[56];
  };
  static Node* head = new Node{};
  static Node** array = nullptr;
  Node* tail = head;
  const long shape = argument(0);
  for (std::size_t count = 0, room = 0; count < 128 * kMiB / sizeof(Node); ++count) {
    if (shape == 0) head = new Node{head, {}};
    if (shape == 1) tail = tail->next = new Node{};
    if (shape != 2) continue;
    if (count == room) {
      room += room / 2 + 16;
      array = static_cast<Node**>(reallocarray(array, room, sizeof(void*)));
    }
    array[count] = new Node{};
  }
  AWAIT(stats().cycles > 0);
  report();
}
