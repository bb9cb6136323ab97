// A block stays alive wherever in memory its only pointer is, and in whatever form.
#include <dlfcn.h>
#include <malloc.h>
#include <ucontext.h>

#include "tests/preload/scenario.h"

namespace {

void store_all(const Kept& kept, void* place, std::size_t stride = sizeof(void*)) {
  for (std::size_t i = 0; i < kept.count(); ++i) {
    memcpy(static_cast<char*>(place) + i * stride, kept.pointers() + i, sizeof(void*));
  }
}

void expect_kept_by(void* place) {
  Kept kept;
  store_all(kept, place);
  CHECK(kept.survives());
  CHECK(memcmp(place, kept.pointers(), kept.count() * sizeof(void*)) == 0);
}

// Each form is tried in the heap and in a global, which need not be scanned by the same code.
template <class Write>
void expect_kept_when_written(Write write, std::size_t size = 200) {
  static char global[Kept::kMost * 64];
  char* heap = static_cast<char*>(calloc(Kept::kMost, 64));
  Kept kept(Kept::kMost, size);
  for (std::size_t i = 0; i < kept.count(); ++i) {
    write((i % 2 == 0 ? heap : global) + i * 64, reinterpret_cast<std::uintptr_t>(kept[i]), i / 2);
  }
  CHECK(kept.survives());
  free(heap);
}

template <class T>
void put(char* place, T value) {
  memcpy(place, &value, sizeof value);
}

void* open_plugin() {
  void* plugin = dlopen(beside_program("libplugin.so"), RTLD_NOW);
  CHECK(plugin != nullptr);
  return plugin;
}

void* call(void* plugin, const char* function) {
  return reinterpret_cast<void* (*)()>(dlsym(plugin, function))();
}

void expect_coroutine_stack_is_a_root(void* stack, std::size_t size) {
  static ucontext_t caller;
  static ucontext_t coroutine;
  static Kept* in_coroutine = nullptr;
  static Kept* in_caller = nullptr;
  in_coroutine = new Kept;
  in_caller = new Kept;
  CHECK(getcontext(&coroutine) == 0);
  coroutine.uc_stack = {stack, 0, size};
  coroutine.uc_link = &caller;
  const auto body = [] {
    void* frame[Kept::kMost];
    store_all(*in_coroutine, frame);
    CHECK(in_coroutine->survives());  // Running.
    CHECK(in_caller->survives());     // The thread's own stack meanwhile.
    CHECK(swapcontext(&coroutine, &caller) == 0);
    CHECK(frame[0] == (*in_coroutine)[0]);
  };
  makecontext(&coroutine, body, 0);
  void* frame[Kept::kMost];
  store_all(*in_caller, frame);
  CHECK(swapcontext(&caller, &coroutine) == 0);
  CHECK(in_coroutine->survives());  // Suspended.
  CHECK(swapcontext(&caller, &coroutine) == 0);
  CHECK(frame[0] == (*in_caller)[0]);
}

}  // namespace

// The control for all the others: without a pointer anywhere, Kept does lose its blocks.
SCENARIO(blocks_with_no_pointer_are_not_kept) {
  Kept kept;
  const std::size_t survivors = kept.survivors();
  CHECK(reclaiming() ? survivors <= kept.count() / 4 : survivors == kept.count());
}

SCENARIO(pointer_in_a_global_or_the_break) {
  static void* global[Kept::kMost];
  expect_kept_by(global);
  expect_kept_by(sbrk(kPage));
}

SCENARIO(pointer_in_thread_local_data) {
  static thread_local void* local[Kept::kMost];
  expect_kept_by(local);
  const Thread other([] { expect_kept_by(local); });
}

SCENARIO(pointer_in_a_loaded_library) {
  void* plugin = open_plugin();
  expect_kept_by(call(plugin, "plugin_global"));
  expect_kept_by(call(plugin, "plugin_thread_local"));
  const Thread other([&] { expect_kept_by(call(plugin, "plugin_thread_local")); });
}

// glibc keeps the first 32 keys in the thread's descriptor and allocates room for the others.
SCENARIO(pointer_in_a_pthread_key) {
  Kept kept(Kept::kMost);
  for (std::size_t i = 0; i < 2 * kept.count(); ++i) {
    pthread_key_t key = 0;
    CHECK(pthread_key_create(&key, nullptr) == 0);
    if (i % 2 == 0) CHECK(pthread_setspecific(key, kept[i / 2]) == 0);
  }
  CHECK(kept.survives());
}

// glibc keeps a dead thread's stack for the next, and with it the table of its TLS blocks.
SCENARIO(allocations_of_the_loader_and_of_dead_threads) {
  for (std::size_t turn = 0; turn < 3; ++turn) {
    void* plugin = open_plugin();
    const auto use_fresh_storage = [&] {
      auto* storage = static_cast<char*>(call(plugin, "plugin_thread_local"));
      CHECK(storage[0] == 0);
      fill(storage, 100, turn);
    };
    on_another_thread(use_fresh_storage);
    leak_and_collect();
    on_another_thread(use_fresh_storage);
    CHECK(dlclose(plugin) == 0);
  }
}

SCENARIO(pointer_as_an_unjoined_result) {
  static std::atomic<std::size_t> finished = 0;
  // With no guard, its stack and the next one become one mapping.
  pthread_attr_t unguarded;
  CHECK(pthread_attr_init(&unguarded) == 0 && pthread_attr_setguardsize(&unguarded, 0) == 0);
  Pipe wake;
  const Thread neighbour([&, byte = char{}]() mutable { CHECK(read(wake.reader, &byte, 1) == 0); },
                         &unguarded);
  Kept kept;
  pthread_t threads[Kept::kMost];
  for (std::size_t i = 0; i < kept.count(); ++i) {
    const auto body = [](void* place) -> void* {
      void* result = *static_cast<char**>(place);
      ++finished;
      return result;
    };
    CHECK(pthread_create(&threads[i], nullptr, body, const_cast<char**>(kept.pointers() + i)) == 0);
  }
  AWAIT(finished == kept.count());
  CHECK(kept.survives());
  for (std::size_t i = 0; i < kept.count(); ++i) {
    void* result = nullptr;
    CHECK(pthread_join(threads[i], &result) == 0 && result == kept[i]);
  }
  wake.close_writer();
}

SCENARIO(pointer_as_a_start_argument) {
  repeat_while_collecting([](std::size_t) {
    const auto body = [](void* block) -> void* {
      CHECK(intact(block, 200, 6));
      free(block);
      return nullptr;
    };
    pthread_t threads[4];
    for (pthread_t& thread : threads) {
      CHECK(pthread_create(&thread, nullptr, body, filled_block(200, 6)) == 0);
    }
    scrub_stack();
    for (const pthread_t thread : threads) CHECK(pthread_join(thread, nullptr) == 0);
  });
}

SCENARIO(pointer_on_a_coroutine_stack_from_malloc) {
  expect_coroutine_stack_is_a_root(malloc(128 * kKiB), 128 * kKiB);
}

SCENARIO(pointer_on_a_coroutine_stack_from_mmap) {
  expect_coroutine_stack_is_a_root(map_pages(128 * kKiB, MAP_PRIVATE | MAP_STACK), 128 * kKiB);
}

SCENARIO(pointer_in_each_kind_of_mapping) {
  const auto map_file = [](int file, int flags) {
    CHECK(ftruncate(file, kPage) == 0);
    return mmap(nullptr, kPage, PROT_READ | PROT_WRITE, flags, file, 0);
  };
  void* const places[] = {
      map_pages(kPage),
      map_pages(kPage, MAP_SHARED),
      static_cast<char*>(map_pages(1024 * kMiB, MAP_PRIVATE | MAP_NORESERVE)) + 700 * kMiB,
      map_file(temporary_file(), MAP_PRIVATE),
      map_file(temporary_file(), MAP_SHARED),
      map_file(memfd_create("scenario", 0), MAP_SHARED),
      mmap(nullptr, kPage, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
  };
  Kept kept(28);
  for (std::size_t i = 0; i < kept.count(); ++i) static_cast<void**>(places[i % 7])[i] = kept[i];
  CHECK(kept.survives());
}

SCENARIO(pointer_among_twenty_thousand_mappings) {
  const std::size_t pages = 20'000;
  auto* area = static_cast<char*>(map_pages(pages * kPage));
  for (std::size_t i = 1; i < pages; i += 2)
    CHECK(mprotect(area + i * kPage, kPage, PROT_NONE) == 0);
  Kept kept;
  store_all(kept, area, 1330 * kPage);
  CHECK(kept.survives());
}

SCENARIO(pointer_in_a_mapping_made_inaccessible) {
  auto* pages = static_cast<char*>(map_pages(2 * kPage));
  Kept kept;
  store_all(kept, pages, 2 * kPage / kept.count());
  CHECK(mprotect(pages, kPage, PROT_READ) == 0 && mprotect(pages + kPage, kPage, PROT_NONE) == 0);
  CHECK(kept.survives());
}

SCENARIO(pointer_in_a_block_made_inaccessible) {
  void* volatile page = aligned_alloc(kPage, kPage);
  Kept kept;
  store_all(kept, page);
  CHECK(mprotect(page, kPage, PROT_NONE) == 0);
  CHECK(kept.survives());
}

SCENARIO(pointer_in_a_mapping_that_moves) {
  const std::size_t size = 16 * kPage;
  Kept kept;
  void* place = map_pages(size);
  store_all(kept, place, kPage);
  std::atomic<bool> done = false;
  const Thread mover([&] {
    while (!done) {
      place = mremap(place, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(size));
      CHECK(place != MAP_FAILED);
      nap(20'000);
    }
  });
  for (int i = 0; i < 2; ++i) CHECK(kept.survives());
  done = true;
}

SCENARIO(mappings_vanish_as_they_are_read) {
  const std::size_t size = 64 * kPage;
  const int file = memfd_create("scenario", 0);
  void* shared = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  repeat_while_collecting([&](std::size_t turn) {
    void* pages = map_pages(size);
    void* plugin = open_plugin();
    CHECK(ftruncate(file, size) == 0);
    fill(pages, size, turn), fill(shared, size, turn);
    fill(call(plugin, "plugin_global"), 100, turn);
    CHECK(intact(pages, size, turn) && intact(shared, size, turn));
    CHECK(munmap(pages, size) == 0 && dlclose(plugin) == 0 && ftruncate(file, 0) == 0);
  });
}

SCENARIO(pointer_in_a_packed_struct) {
  expect_kept_when_written(
      [](char* place, std::uintptr_t address, std::size_t i) { put(place + 1 + i, address); });
}

SCENARIO(pointer_across_a_page_edge) {
  char* volatile places[] = {static_cast<char*>(map_pages(16 * kPage)),
                             static_cast<char*>(aligned_alloc(kPage, 16 * kPage))};
  Kept kept(20);
  for (std::size_t i = 0; i < kept.count(); ++i) {
    put(places[i % 2] + (i / 2 + 1) * kPage - (1 + i / 2 % 5), kept[i]);
  }
  CHECK(kept.survives());
}

SCENARIO(pointer_of_six_bytes) {
  expect_kept_when_written([](char* place, std::uintptr_t address, std::size_t i) {
    memset(place, 0xee, 64);
    memcpy(place + i, &address, 6);
  });
}

SCENARIO(pointer_under_a_tag) {
  expect_kept_when_written([](char* place, std::uintptr_t address, std::size_t i) {
    put(place, address | (0x1ffffU - i) << 47 | i % 8);
  });
}

SCENARIO(pointer_into_the_middle_of_a_large_block) {
  expect_kept_when_written(
      [](char* place, std::uintptr_t address, std::size_t i) { put(place, address + i * 19'001); },
      300'000);
}

SCENARIO(pointer_one_past_the_end) {
  const std::size_t sizes[] = {256, 64 * kKiB};
  for (const std::size_t size : sizes) {
    expect_kept_when_written(
        [&](char* place, std::uintptr_t address, std::size_t) { put(place, address + size); },
        size);
  }
}

SCENARIO(pointer_in_the_slack_of_a_block) {
  Kept kept;
  char* volatile holders[Kept::kMost];
  for (std::size_t i = 0; i < kept.count(); ++i) {
    holders[i] = filled_block((std::size_t{16} << i) + 1, i);
    put(holders[i] + malloc_usable_size(holders[i]) - sizeof(void*), kept[i]);
  }
  CHECK(kept.survives());
}

// As oneTBB keeps its segments.
SCENARIO(pointer_minus_the_size) {
  expect_kept_when_written(
      [](char* place, std::uintptr_t address, std::size_t) { put(place, address - 1024); }, 1024);
}

// CPython 3.11: a reference count, a type, the number of digits, and digits of 30 bits.
SCENARIO(pointer_as_a_python_int) {
  expect_kept_when_written([](char* place, std::uintptr_t address, std::size_t) {
    put(place, 1L), put(place + 8, &environ), put(place + 16, 2L);
    put(place + 24, static_cast<std::uint32_t>(address & 0x3fff'ffff));
    put(place + 28, static_cast<std::uint32_t>(address >> 30));
  });
}

SCENARIO(pointer_as_a_double) {
  expect_kept_when_written([](char* place, std::uintptr_t address, std::size_t) {
    put(place, static_cast<double>(address));
  });
}

SCENARIO(pointer_as_a_ruby_fixnum) {
  expect_kept_when_written(
      [](char* place, std::uintptr_t address, std::size_t) { put(place, address << 1 | 1); });
}

SCENARIO(pointer_in_a_shared_file_that_left_memory) {
  const int file = temporary_file();
  CHECK(ftruncate(file, kPage) == 0);
  void* page = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  Kept kept;
  memcpy(page, kept.pointers(), kept.count() * sizeof(char*));
  CHECK(msync(page, kPage, MS_SYNC) == 0 && madvise(page, kPage, MADV_DONTNEED) == 0);
  CHECK(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0);
  CHECK(kept.survives());
}

// Markers fault on blocks protected behind gleaner's back, between blocks that they read with care.
WORKLOAD(markers_fault_among_protected_blocks) {
  constexpr std::size_t kSize = 320 * kKiB - 1;  // It fills its slot.
  static char* blocks[256];
  for (std::size_t index = 0; index < std::size(blocks); ++index) {
    blocks[index] = static_cast<char*>(memset(malloc(kSize), 1, kSize));
    if (index % 2 == 1) CHECK(mprotect(blocks[index], kPage, PROT_READ | PROT_WRITE) == 0);
  }
  const auto cycles = [] { return stats().cycles + stats().cancelled_cycles; };
  const std::uint64_t enough = cycles() + 160;
  while (cycles() < enough) {
    char*& block = blocks[rand() % (std::size(blocks) / 2) * 2];
    const long last_page = reinterpret_cast<long>(block + kSize / kPage * kPage);
    inline_call(SYS_mprotect, {last_page, kPage, PROT_NONE});
    nap(100'000);
    inline_call(SYS_mprotect, {last_page, kPage, PROT_READ | PROT_WRITE});
    if (rand() % 16 != 0) continue;
    free(block);
    block = static_cast<char*>(memset(malloc(kSize), 1, kSize));
  }
}
