// Preloaded in front of gleaner, this skips one free in a hundred, and from time to time audits
// what became of the skipped blocks. It appends a line for each audit to the file SKIP_FREES_LOG.
//
//   SKIP_FREES_PER_AUDIT    How many frees are skipped between audits.
//   SKIP_FREES_RANDOM_MIB   Random bytes to keep alive in the heap.
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "include/gleaner.h"
#include "tests/suites/plain_scan.h"

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);
}

namespace {

using gleaner::address_of;
using gleaner::pointer_to;

// In bytes.
struct Audit {
  std::size_t found = 0;   // Skipped, and gleaner took them for leaks.
  std::size_t missed = 0;  // Skipped and not found, though the plain scan does not reach them.
  std::size_t held = 0;    // Skipped and not found, and a stale pointer still leads to them.
  std::size_t in_use = 0;
  std::size_t in_use_unreached = 0;  // Much of this would show that the plain scan lacks roots.
};

constinit std::recursive_mutex mutex;
constinit BlockTable table;
constinit Audit audit;
constinit bool tracking = true;  // Until the settings are read, and after that in one process.
constinit std::size_t skips_per_audit = 0;
constinit std::size_t skips = 0;
constinit const char* log_path = nullptr;
constinit void** volatile random_blocks = nullptr;

std::uint64_t next_random() {
  static constinit std::uint64_t state = 1;
  std::uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  return bits ^ bits >> 32;
}

template <typename Function>
Function* from_gleaner(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  if (function == nullptr) abort();
  return reinterpret_cast<Function*>(function);
}

gleaner_stats read_stats() {
  static auto* const read = from_gleaner<decltype(gleaner_read_stats)>("gleaner_read_stats");
  gleaner_stats stats;
  read(&stats, sizeof stats);
  return stats;
}

// gleaner counts the free of a block that it had taken for a leak, which is how one can ask.
bool free_and_tell_if_found(void* block) {
  const std::uint64_t before = read_stats().returned_blocks;
  __libc_free(block);
  return read_stats().returned_blocks != before;
}

[[gnu::noinline]] void forget_reclaimed_blocks() {
  table.for_each([](std::size_t index) {
    Block& block = table[index];
    if (!block.skipped || malloc_usable_size(pointer_to(table.memory_of(index).start)) != 0) return;
    audit.found += block.size;
    block = {};
  });
}

[[gnu::noinline]] void judge_blocks() {
  table.for_each([](std::size_t index) {
    Block& block = table[index];
    if (!block.skipped) {
      audit.in_use += block.size;
      audit.in_use_unreached += block.reached ? 0 : block.size;
      return;
    }
    const bool found = free_and_tell_if_found(pointer_to(table.memory_of(index).start));
    (found ? audit.found : block.reached ? audit.held : audit.missed) += block.size;
    block = {};
  });
}

void run_audit() {
  const int saved_errno = errno;
  from_gleaner<decltype(gleaner_collect)>("gleaner_collect")();
  forget_reclaimed_blocks();
  mark_reachable(table);
  judge_blocks();
  const int file = open(log_path, O_WRONLY | O_APPEND | O_CREAT, 0644);
  dprintf(file, "found=%zu missed=%zu held=%zu in_use=%zu in_use_unreached=%zu cycles=%zu\n",
          audit.found, audit.missed, audit.held, audit.in_use, audit.in_use_unreached,
          read_stats().confirmed_cycles);
  close(file);
  audit = {};
  errno = saved_errno;
}

template <typename Allocate>
void* tracked(Allocate allocate) {
  if (!tracking) return allocate();
  const std::lock_guard lock(mutex);
  void* pointer = allocate();
  if (pointer == nullptr) return nullptr;
  Block& block = table.at(address_of(pointer));
  if (block.skipped) audit.found += block.size;  // Or gleaner could not give it out again.
  block = {static_cast<std::uint32_t>(malloc_usable_size(pointer)), 0, 0};
  return pointer;
}

void keep_random_bytes(std::size_t mebibytes) {
  constexpr std::size_t kWords = (1 << 20) / sizeof(std::uint64_t);
  random_blocks = static_cast<void**>(calloc(mebibytes, sizeof(void*)));
  for (std::size_t i = 0; i < mebibytes; ++i) {
    auto* words = static_cast<std::uint64_t*>(malloc(kWords * sizeof(std::uint64_t)));
    std::generate_n(words, kWords, next_random);
    random_blocks[i] = words;
  }
}

// Children, forked or started, run as they would without this library.
[[gnu::constructor]] void read_settings() {
  const char* per_audit = getenv("SKIP_FREES_PER_AUDIT");
  tracking = per_audit != nullptr;
  if (!tracking) return;
  log_path = strdup(getenv("SKIP_FREES_LOG"));  // Redis overwrites its environment.
  if (const char* size = getenv("SKIP_FREES_RANDOM_MIB")) keep_random_bytes(atol(size));
  skips_per_audit = atol(per_audit);
  unsetenv("SKIP_FREES_PER_AUDIT");
  pthread_atfork(nullptr, nullptr, [] { tracking = false; });
}

}  // namespace

void* malloc(size_t size) noexcept {
  return tracked([=] { return __libc_malloc(size); });
}

void* calloc(size_t count, size_t size) noexcept {
  return tracked([=] { return __libc_calloc(count, size); });
}

void* realloc(void* old, size_t size) noexcept {
  return tracked([=] {
    void* block = __libc_realloc(old, size);
    if (tracking && old != nullptr && (block != nullptr || size == 0)) {
      table.at(address_of(old)) = {};
    }
    return block;
  });
}

void* memalign(size_t alignment, size_t size) noexcept {
  return tracked([=] { return __libc_memalign(alignment, size); });
}

void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  *result = memalign(alignment, size);
  return *result != nullptr ? 0 : ENOMEM;
}

void free(void* pointer) noexcept {
  if (!tracking || pointer == nullptr) return __libc_free(pointer);
  const std::lock_guard lock(mutex);
  Block& block = table.at(address_of(pointer));
  if (skips_per_audit == 0 || block.size == 0 || next_random() % 100 != 0) {
    block = {};
    return __libc_free(pointer);
  }
  block.skipped = 1;
  if (++skips % skips_per_audit == 0) run_audit();
}
