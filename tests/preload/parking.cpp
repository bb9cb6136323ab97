// Parking loses nothing, even of memory that the program still uses through hidden pointers.
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/preload/scenario.h"

namespace {

// Returns once three quarters of the addresses have left memory.
void await_parked(const Hidden* addresses, std::size_t count) {
  const auto parked = [&] {
    scrub_stack();
    await_cycle();
    std::size_t absent = 0;
    for (std::size_t i = 0; i < count; ++i) absent += resident(addresses[i].get()) ? 0 : 1;
    return absent >= count * 3 / 4;
  };
  AWAIT(parked() || !on_gleaner());
}

// Blocks whose addresses are kept encrypted.
class Vault {
 public:
  static constexpr std::size_t kCount = 2048;
  static constexpr std::size_t kSize = 3000;
  Vault() {
    for (std::size_t i = 0; i < kCount; ++i) blocks_[i] = Hidden(filled_block(kSize, i));
  }
  char* operator[](std::size_t index) const { return blocks_[index].get(); }
  void await_parking() const { await_parked(blocks_, kCount); }
  bool holds(std::size_t generation) const {
    for (std::size_t i = 0; i < kCount; ++i) {
      if (!intact(blocks_[i].get(), kSize, i + generation)) return false;
    }
    return true;
  }
  void rewrite(std::size_t generation) const {
    for (std::size_t i = 0; i < kCount; ++i) fill(blocks_[i].get(), kSize, i + generation);
  }

 private:
  Hidden blocks_[kCount];
};

// Writes to fresh vaults while cycles copy and remap them, until parking has met the writes.
template <class Write>
void expect_no_lost_write(Write write) {
  const Leaker leaker;
  for (int round = 0; round < 3; ++round) {
    const Vault vault;
    const std::uint64_t enough = stats().confirmed_cycles + 4;
    // One byte of each block counts its writes, so a lost one is never made good by the next.
    std::size_t writes[Vault::kCount] = {};
    std::size_t turn = 0;
    do {
      const std::size_t index = turn++ * 331 % Vault::kCount;
      CHECK(intact(vault[index], 1, index + writes[index]));
      char next = 0;
      fill(&next, 1, index + ++writes[index]);
      write(vault[index], next);
      if (turn % 4 == 0) nap(20'000);
    } while (turn < 256 || (on_gleaner() && stats().confirmed_cycles < enough));
    vault.await_parking();
    for (std::size_t i = 0; i < Vault::kCount; ++i) {
      CHECK(intact(vault[i], 1, i + writes[i]) && intact(vault[i] + 1, Vault::kSize - 1, i));
    }
  }
}

struct Link {
  std::uintptr_t neighbours;  // The addresses on both sides, XORed.
  std::uint64_t value;
  char payload[48];
};

template <class Visit>
void walk(const Hidden& end, Visit visit) {
  std::uintptr_t previous = 0;
  std::uint64_t position = 0;
  for (auto* link = reinterpret_cast<Link*>(end.get()); link != nullptr; ++position) {
    const std::uintptr_t next = link->neighbours ^ previous;
    previous = reinterpret_cast<std::uintptr_t>(link);
    visit(link, position);
    link = reinterpret_cast<Link*>(next);
  }
}

// Goes on leaking while the disk fails, and checks that what was hidden is still there.
void expect_nothing_lost() {
  const Vault vault;
  for (int round = 0; round < 4; ++round) Leak(), collect();
  CHECK(vault.holds(0));
}

}  // namespace

SCENARIO(xor_list_reads_back) {
  constexpr std::size_t kLinks = 100 * kMiB / sizeof(Link);
  constexpr std::size_t kSamples = 256;
  Hidden samples[kSamples];
  Hidden head;
  for (std::size_t i = kLinks; i-- > 0;) {
    auto* link = new Link{reinterpret_cast<std::uintptr_t>(head.get()), i, {}};
    fill(link->payload, sizeof link->payload, i);
    if (auto* next = reinterpret_cast<Link*>(head.get())) {
      next->neighbours ^= reinterpret_cast<std::uintptr_t>(link);
    }
    samples[i * kSamples / kLinks] = head = Hidden(link);
  }
  const auto check_and_change = [&](std::uint64_t generation) {
    std::size_t length = 0;
    walk(head, [&](Link* link, std::uint64_t position) {
      CHECK(link->value++ == position + generation);
      CHECK(intact(link->payload, sizeof link->payload, position));
      ++length;
    });
    CHECK(length == kLinks);
  };
  await_parked(samples, kSamples);
  CHECK(status_of(spawn([&] { check_and_change(0); })) == 0);
  check_and_change(0);
  leak_and_collect();
  check_and_change(1);
  walk(head, [](Link* link, std::uint64_t) { delete link; });
  CHECK(stats().invalid_frees == 0);
}

SCENARIO(parked_blocks_read_back) {
  const Vault vault;
  vault.await_parking();
  CHECK(vault.holds(0));
  vault.rewrite(1);
  leak_and_collect();
  CHECK(vault.holds(1));
}

SCENARIO(writes_while_parking_are_kept) {
  expect_no_lost_write([](char* place, char value) { *place = value; });
}

SCENARIO(reads_while_parking_are_kept) {
  const Pipe channel;
  expect_no_lost_write([&](char* place, char value) {
    CHECK(write(channel.writer, &value, 1) == 1 && read(channel.reader, place, 1) == 1);
  });
}

// The call does not say how much it writes, and a span that is wholly parked does not say where its
// blocks end. A cycle notices the touch only as the next one begins.
SCENARIO(stat_into_a_parked_block) {
  const Vault vault;
  vault.await_parking();
  const Leaker leaker;
  for (std::size_t index = 50; index < Vault::kCount / 4; index += 50) {
    auto* status = reinterpret_cast<struct stat*>(vault[index]);
    const std::uint64_t cycles = stats().cycles;
    do {
      CHECK(stat("/", status) == 0 && S_ISDIR(status->st_mode));
    } while (on_gleaner() && stats().cycles == cycles);
  }
}

SCENARIO(read_asleep_across_parking_is_kept) {
  const Vault vault;
  const Pipe channel;
  std::atomic<pid_t> id = 0;
  {
    const Thread reader([&] {
      id = gettid();
      CHECK(read(channel.reader, vault[1000], Vault::kSize) == Vault::kSize);
    });
    await_asleep(id);
    vault.await_parking();
    leak_and_collect();
    CHECK(write(channel.writer, filled_block(Vault::kSize, 5), Vault::kSize) == Vault::kSize);
  }
  CHECK(intact(vault[1000], Vault::kSize, 5));
}

SCENARIO(parent_and_child_keep_their_own_parked_blocks) {
  const Vault vault;
  vault.await_parking();
  const Pipe parent_is_done;
  const pid_t child = spawn([&] {
    char byte = 0;
    CHECK(read(parent_is_done.reader, &byte, 1) == 1);
    CHECK(vault.holds(0));
    vault.rewrite(2);
    const Vault own;
    own.await_parking();
    CHECK(vault.holds(2) && own.holds(0));
  });
  // The parent frees the blocks and parks others, perhaps at the same addresses.
  for (std::size_t i = 0; i < Vault::kCount; ++i) free(vault[i]);
  const Vault later;
  later.rewrite(1);
  later.await_parking();
  leak_and_collect();
  CHECK(write(parent_is_done.writer, "x", 1) == 1 && status_of(child) == 0);
  CHECK(later.holds(1));
}

SCENARIO(parked_blocks_go_through_realloc_and_free) {
  const Vault vault;
  vault.await_parking();
  char* moved[Vault::kCount] = {};
  const auto new_size = [](std::size_t i) { return i % 4 == 0 ? 100 : 2 * Vault::kSize; };
  for (std::size_t i = 0; i < Vault::kCount; ++i) {
    if (i % 2 == 0) moved[i] = static_cast<char*>(realloc(vault[i], new_size(i)));
    if (i % 2 == 1) free(vault[i]);
  }
  // A slot that is used again must come back cleared, and not with the file's old bytes.
  for (std::size_t i = 0; i < Vault::kCount; ++i) {
    auto* fresh = static_cast<char*>(calloc(1, Vault::kSize));
    CHECK(fresh[0] == 0 && memcmp(fresh, fresh + 1, Vault::kSize - 1) == 0);
    fill(fresh, Vault::kSize, 0);
  }
  leak_and_collect();
  for (std::size_t i = 0; i < Vault::kCount; i += 2) {
    CHECK(intact(moved[i], i % 4 == 0 ? 100 : Vault::kSize, i));
    free(moved[i]);
  }
  CHECK(stats().invalid_frees == 0 && (!on_gleaner() || stats().returned_blocks > 0));
}

// As fontconfig and Berkeley DB link their blocks.
SCENARIO(blocks_linked_by_offsets_read_back) {
  auto* offsets = new std::intptr_t[1024];
  const auto base = reinterpret_cast<std::intptr_t>(offsets);
  for (std::size_t i = 0; i < 1024; ++i) {
    offsets[i] = reinterpret_cast<std::intptr_t>(filled_block(3000, i)) - base;
  }
  leak_and_collect();
  leak_and_collect();
  for (std::size_t i = 0; i < 1024; ++i) {
    CHECK(intact(reinterpret_cast<char*>(base + offsets[i]), 3000, i));
  }
}

// Each call has pages of its own in each block, and the first is met by a child with no collector.
SCENARIO(parked_blocks_take_settings_as_anonymous_memory_does) {
  static constexpr std::size_t kPart = 16 * kPage;
  static constexpr std::size_t kParts = 8;
  Hidden blocks[4];
  for (Hidden& block : blocks) {
    block = Hidden(aligned_alloc(kPage, kParts * kPart));
    for (std::size_t part = 0; part < kParts; ++part) fill(block.get() + part * kPart, kPart, part);
  }
  await_parked(blocks, std::size(blocks));
  const auto is_zeros = [](const char* at) {
    return *at == 0 && memcmp(at, at + 1, kPart - 1) == 0;
  };
  const Pipe channel;
  CHECK(status_of(spawn([&] {
          for (const Hidden& block : blocks)
            CHECK(madvise(block.get(), kPart, MADV_WIPEONFORK) == 0);
        })) == 0);
  for (const Hidden& block : blocks) {
    const auto part = [&](std::size_t index) { return block.get() + index * kPart; };
    CHECK(madvise(part(1), kPart, MADV_DONTNEED) == 0 && is_zeros(part(1)));

    errno = 0;
    CHECK(madvise(part(2), kPart, MADV_FREE) == 0 && errno == 0);
    CHECK(madvise(part(3) + 1, kPart, MADV_FREE) == -1 && errno == EINVAL);
    CHECK(intact(part(3), kPart, 3));

    CHECK(mprotect(part(4), kPart, PROT_READ | PROT_EXEC) == 0 && intact(part(4), kPart, 4));

    CHECK(mprotect(part(5), kPart, PROT_READ) == 0 && madvise(part(5), kPart, MADV_DONTNEED) == 0);
    CHECK(write(channel.writer, "x", 1) == 1 && read(channel.reader, part(5), 1) == -1);
    CHECK(is_zeros(part(5)));

    CHECK(mlock(part(6), kPart) == 0 && madvise(part(6), kPart, MADV_WIPEONFORK) == 0);
    CHECK(madvise(part(6), kPart, MADV_DONTNEED) == -1 && intact(part(6), kPart, 6));
    CHECK(status_of(spawn([&] { CHECK(is_zeros(part(6)) && intact(part(0), kPart, 0)); })) == 0);
  }
  // Another thread counts in the very pages that are being replaced.
  std::atomic<bool> counting = false;
  std::atomic<bool> done = false;
  const Thread counter([&] {
    const auto count_in = [](const Hidden& block) -> auto& {
      return *reinterpret_cast<volatile std::uint64_t*>(block.get() + 7 * kPart);
    };
    for (const Hidden& block : blocks) count_in(block) = 0;
    counting = true;
    for (std::uint64_t count = 0; !done; ++count) {
      for (const Hidden& block : blocks) {
        CHECK(count_in(block) == count);
        count_in(block) = count + 1;
      }
    }
  });
  AWAIT(counting);
  for (const Hidden& block : blocks) CHECK(mlock(block.get() + 7 * kPart, kPart) == 0);
  done = true;
  leak_and_collect();
}

SCENARIO(secrets_never_go_to_disk) {
  const std::size_t size = 512 * kKiB;
  Hidden secrets[8];
  for (std::size_t i = 0; i < 8; ++i) {
    void* block = aligned_alloc(kPage, size);
    CHECK((i % 2 == 0 ? mlock(block, size) : madvise(block, size, MADV_DONTDUMP)) == 0);
    fill(block, size, i);
    if (i >= 4) CHECK(munlock(block, size) == 0 && madvise(block, size, MADV_DODUMP) == 0);
    secrets[i] = Hidden(block);
  }
  // These are freed unwiped, and a leak takes the slot.
  Hidden heirs[256];
  for (Hidden& heir : heirs) {
    char* key = filled_block(2000, 0);
    CHECK(mlock(key + 1000, 32) == 0 && munlock(key + 1000, 32) == 0);
    free(key);
    heir = Hidden(malloc(2000));
  }
  leak_and_collect();
  leak_and_collect();
  for (const Hidden& secret : secrets) CHECK(resident(secret.get() + size / 2));
  for (const Hidden& heir : heirs) CHECK(resident(heir.get() + 1000));
}

// Each request has a key, which it wipes, or a page that it protects for a moment.
SCENARIO(leaks_leave_pages_whose_settings_were_undone) {
  const auto leak_after = [](std::size_t size, auto request) {
    char* blocks[512];
    for (char*& block : blocks) {
      char* own = static_cast<char*>(aligned_alloc(size, size));
      request(own, size);
      free(own);
      block = static_cast<char*>(memset(aligned_alloc(size, size), 1, size));
    }
    const Leak leak(blocks, std::size(blocks));
    explicit_bzero(blocks, sizeof blocks);
    leak.expect_gone();
  };
  for (const std::size_t bytes : {kKiB, kPage}) {
    leak_after(bytes, [](char* key, std::size_t size) {
      madvise(key, size, MADV_DONTDUMP);  // As libsodium does, aligned or not.
      CHECK(mlock(key, size) == 0);
      fill(key, size, 0);
      memset(key, 0, size);
      madvise(key, size, MADV_DODUMP);
      CHECK(munlock(key, size) == 0);
    });
  }
  leak_after(2 * kPage, [](char* page, std::size_t size) {
    CHECK(mprotect(page, size, PROT_READ) == 0);
    CHECK(mprotect(page, size, PROT_READ | PROT_WRITE) == 0);
  });
}

// The runner chooses a disk that cannot be used, and reads the warning.
WORKLOAD(leak_without_a_disk) {
  const Leak leak;
  expect_nothing_lost();
  CHECK(leak.untouched() && stats().parked_bytes == 0 && stats().confirmed_cycles > 0);
}

WORKLOAD(leak_past_the_spill_limit) {
  expect_nothing_lost();
  CHECK(stats().parked_bytes > 0 && stats().parked_bytes <= static_cast<std::size_t>(argument(0)));
}

// A write past this limit raises SIGXFSZ, which kills.
WORKLOAD(leak_past_the_file_size_limit) {
  leak_and_collect();
  const rlimit limit{kMiB, kMiB};
  CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  expect_nothing_lost();
}

// Mixed as they are allocated, the immortal blocks would hold half the pages of the leak.
SCENARIO(leak_beside_a_trickle_of_immortal_blocks) {
  static constexpr std::size_t kSize = 250;
  const auto xmalloc = [] { return filled_block(kSize, 0); };
  static char* immortals[16 * 1024];
  std::size_t count = 0;
  const auto remember = [&] { immortals[count++] = xmalloc(); };
  const auto leak_8_mib = [&] {
    for (int request = 0; request < 32 * 1024; ++request) {
      xmalloc();
      if (request % 32 == 0) remember();
    }
    await_cycle();
  };
  for (int round = 0; round < 4; ++round) leak_8_mib();
  const std::size_t before = resident_bytes();
  for (int round = 0; round < 8; ++round) leak_8_mib();
  await_cycle();
  CHECK(!on_gleaner() || resident_bytes() < before + 12 * kMiB);
  for (std::size_t i = 0; i < count; ++i) CHECK(intact(immortals[i], kSize, 0));
  leak_and_collect();
}

// The runner chooses reclaim with poison, and reads the warning.
WORKLOAD(free_a_reclaimed_block) {
  const Vault doomed;
  scrub_stack();
  collect();
  const std::size_t middle = Vault::kCount / 2;
  CHECK(stats().parked_bytes == 0 && !intact(doomed[middle], Vault::kSize, middle));
  free(doomed[middle]);
  const std::uint64_t reclaimed = stats().reclaimed_bytes;
  const Vault spared;
  spared.await_parking();
  CHECK(spared.holds(0) && stats().parked_bytes > 0 && stats().reclaimed_bytes == reclaimed);
}
