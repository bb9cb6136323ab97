// gleaner as the process's malloc.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <malloc.h>
#include <poll.h>

#include <new>

#include "tests/preload/scenario.h"

extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void* __libc_valloc(size_t size);
void* __libc_pvalloc(size_t size);
void __libc_free(void* block);

[[gnu::visibility("default")]] const char* who_answers() { return "program"; }
}

namespace {

// Not constants, so that the compiler lets them through.
volatile std::size_t too_large = SIZE_MAX - 100;
volatile std::size_t beyond_memory = std::size_t{1} << 50;

template <class Function>
Function* find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) fail(name, 0, "is not defined");
  return reinterpret_cast<Function*>(function);
}

void* usable(void* block, std::size_t size, std::size_t alignment = 16) {
  if (size < alignment && alignment == 16) alignment = 8;  // Enough for anything that fits.
  CHECK(block != nullptr && reinterpret_cast<std::uintptr_t>(block) % alignment == 0);
  CHECK(malloc_usable_size(block) >= size);
  fill(block, malloc_usable_size(block), size);
  return block;
}

void* zeroed(void* block, std::size_t size) {
  const auto* bytes = static_cast<const char*>(block);
  CHECK(bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
  return usable(block, size);
}

std::size_t some_size(std::size_t turn) { return (std::size_t{1} << turn % 19) + turn % 7 * 3; }

template <class Allocate>
bool refused(Allocate allocate) {
  errno = 0;
  return allocate() == nullptr && errno == ENOMEM;
}

void* open_library(const char* name, int flags = 0) {
  void* library = dlopen(name, RTLD_NOW | flags);
  if (library == nullptr) fail(name, 0, dlerror());
  return library;
}

// Leaves the heap in use, and checks that no address has two owners.
void expect_sound_heap() {
  char* blocks[2000];
  const auto size_of = [](std::size_t i) -> std::size_t { return i % 50 == 0 ? 300'000 : 100; };
  for (std::size_t i = 0; i < 2000; ++i) blocks[i] = filled_block(size_of(i), i);
  leak_and_collect();
  for (std::size_t i = 0; i < 2000; ++i) CHECK(intact(blocks[i], size_of(i), i));
}

}  // namespace

SCENARIO(every_c_entry_point) {
  repeat_while_collecting([](std::size_t turn) {
    const std::size_t size = some_size(turn);
    const std::size_t alignment = std::size_t{32} << turn % 17;
    void* block = nullptr;
    CHECK(posix_memalign(&block, alignment, size) == 0);
    free(usable(block, size, alignment));
    free(usable(aligned_alloc(alignment, size), size, alignment));
    free(usable(memalign(alignment, size), size, alignment));
    free(usable(valloc(size), size, kPage));
    free(usable(pvalloc(size), (size + kPage - 1) / kPage * kPage, kPage));
    free(zeroed(calloc(size, 3), 3 * size));
    block = reallocarray(filled_block(size, turn), size, 3);
    CHECK(intact(block, size, turn));
    block = realloc(usable(block, 3 * size), size / 2 + 1);
    CHECK(intact(block, size / 2 + 1, 3 * size));
    CHECK(realloc(block, 0) == nullptr);

    free(usable(__libc_malloc(size), size));
    free(zeroed(__libc_calloc(1, size), size));
    free(usable(__libc_realloc(malloc(1), size), size));
    free(usable(__libc_memalign(alignment, size), size, alignment));
    free(usable(__libc_valloc(size), size, kPage));
    __libc_free(usable(__libc_pvalloc(size), size, kPage));
    __libc_free(usable(realloc(nullptr, size), size));
  });
  void* empty = malloc(0);
  CHECK(empty != nullptr && empty != malloc(0) && malloc_usable_size(nullptr) == 0);
  free(nullptr);
  if (!on_gleaner()) return;  // Debian 12's glibc predates C23.
  find<void(void*, size_t)>(RTLD_DEFAULT, "free_sized")(malloc(100), 100);
  find<void(void*, size_t, size_t)>(RTLD_DEFAULT, "free_aligned_sized")(memalign(64, 64), 64, 64);
}

SCENARIO(glibc_statistics_and_tuning) {
  leak_and_collect();
  void* blocks[64];
  for (void*& block : blocks) block = filled_block(100'000, 0);
  const struct mallinfo2 usage = mallinfo2();
  CHECK(usage.uordblks + usage.hblkhd >= 64 * 100'000);
  for (void* block : blocks) free(block);
  CHECK(mallopt(M_ARENA_MAX, 2) == 1 && mallopt(M_TRIM_THRESHOLD, 1 << 20) == 1);
  const int trimmed = malloc_trim(0);
  CHECK(trimmed == 0 || trimmed == 1);
  char* text = nullptr;
  std::size_t length = 0;
  FILE* stream = open_memstream(&text, &length);
  CHECK(malloc_info(0, stream) == 0 && fclose(stream) == 0);
  CHECK(strncmp(text, "<malloc", 7) == 0 && strstr(text, "</malloc>") != nullptr);
  expect_sound_heap();
}

SCENARIO(every_new_and_delete) {
  repeat_while_collecting([](std::size_t turn) {
    const std::size_t size = some_size(turn);
    const std::size_t step = std::size_t{32} << turn % 9;
    const std::align_val_t alignment{step};
    const std::nothrow_t quiet;
    operator delete(usable(operator new(size), size));
    operator delete(usable(operator new(size), size), size);
    operator delete(usable(operator new(size, quiet), size), quiet);
    operator delete[](usable(operator new[](size), size));
    operator delete[](usable(operator new[](size), size), size);
    operator delete[](usable(operator new[](size, quiet), size), quiet);
    operator delete(usable(operator new(size, alignment), size, step), alignment);
    operator delete(usable(operator new(size, alignment), size, step), size, alignment);
    operator delete(usable(operator new(size, alignment, quiet), size, step), alignment, quiet);
    operator delete[](usable(operator new[](size, alignment), size, step), alignment);
    operator delete[](usable(operator new[](size, alignment), size, step), size, alignment);
    operator delete[](usable(operator new[](size, alignment, quiet), size, step), alignment, quiet);
  });
}

SCENARIO(new_handler_and_bad_alloc) {
  static int calls = 0;
  leak_and_collect();
  std::set_new_handler([] {
    if (++calls == 3) std::set_new_handler(nullptr);
  });
  bool thrown = false;
  try {
    operator delete(operator new(beyond_memory));
  } catch (const std::bad_alloc&) {
    thrown = true;
  }
  CHECK(thrown && calls == 3);
  CHECK(operator new(beyond_memory, std::nothrow) == nullptr);
  std::set_new_handler([] { throw std::bad_alloc(); });
  CHECK(operator new[](beyond_memory, std::nothrow) == nullptr);
  CHECK(operator new (beyond_memory, std::align_val_t{64}, std::nothrow) == nullptr);
  leak_and_collect();
}

SCENARIO(overflow_and_exhaustion_give_enomem) {
  char* volatile block = filled_block(100, 1);
  const std::size_t sizes[] = {too_large, too_large / 2 + 100, beyond_memory};
  for (const std::size_t size : sizes) {
    CHECK(refused([&] { return malloc(size); }));
    CHECK(refused([&] { return calloc(size, 2); }));
    CHECK(refused([&] { return memalign(kPage, size); }));
    CHECK(refused([&] { return pvalloc(size); }));
    CHECK(refused([&] { return realloc(block, size); }));
    CHECK(refused([&] { return reallocarray(block, size, 2); }));
    void* untouched = block;
    CHECK(posix_memalign(&untouched, 64, size) == ENOMEM && untouched == block);
    CHECK(posix_memalign(&untouched, 24, 8) == EINVAL && untouched == block);
  }
  expect_sound_heap();
  CHECK(intact(block, 100, 1));
}

SCENARIO(long_block_used_here_and_there_stays_small) {
  constexpr std::size_t kSize = 256 * kMiB;
  const std::size_t before = resident_bytes();
  auto* block = static_cast<volatile char*>(malloc(kSize));
  for (std::size_t at = 0; at < kSize; at += kMiB) block[at] = 1;
  CHECK(!on_gleaner() || resident_bytes() < before + kSize / 16);
  leak_and_collect();
}

SCENARIO(blocks_freed_by_another_thread) {
  static std::atomic<char*> mailboxes[256];
  const auto swap_blocks = [](std::size_t turn) {
    const std::size_t box = turn * 7 % 256;
    const std::size_t size = 16 + box * 9;
    char* block = mailboxes[box].exchange(filled_block(size, box));
    CHECK(block == nullptr || intact(block, size, box));
    free(block);
  };
  std::atomic<bool> done = false;
  const Thread other([&] {
    for (std::size_t turn = 0; !done; ++turn) swap_blocks(turn);
  });
  repeat_while_collecting(swap_blocks);
  done = true;
}

SCENARIO(deep_bound_plugin) {
  void* plugin = open_library(beside_program("libplugin.so"), RTLD_DEEPBIND);
  CHECK(strcmp(find<const char*()>(plugin, "plugin_asks")(), "plugin") == 0);
  auto* allocate = find<void*(size_t)>(plugin, "plugin_malloc");
  auto* resize = find<void*(void*, size_t)>(plugin, "plugin_realloc");
  auto* release = find<void(void*)>(plugin, "plugin_free");
  repeat_while_collecting([&](std::size_t turn) {
    const std::size_t size = some_size(turn);
    free(usable(allocate(size), size));
    void* block = resize(filled_block(size, turn), 2 * size);
    CHECK(intact(block, size, turn));
    release(block);
  });
}

// Only this executable's run path leads to the plug-in.
SCENARIO(dlopen_honours_the_callers_search_path) {
  leak_and_collect();
  void* plugin = open_library("libplugin.so");
  CHECK(strcmp(find<const char*()>(plugin, "plugin_asks")(), "program") == 0);
  CHECK(dlclose(plugin) == 0);
  plugin = open_library("$ORIGIN/libplugin.so", RTLD_DEEPBIND);
  CHECK(strcmp(find<const char*()>(plugin, "plugin_asks")(), "plugin") == 0);
}

SCENARIO(wrappers_forget_a_liburing_that_dlclose_took_away) {
  leak_and_collect();
  const auto reload = [] { CHECK(execl(beside_program("reloader"), "reloader", nullptr) == 0); };
  CHECK(status_of(spawn(reload)) == 0);
}

// As ctypes and other foreign function interfaces do.
SCENARIO(allocator_found_through_a_library_handle) {
  void* libc = open_library("libc.so.6");
  auto* found_malloc = find<void*(size_t)>(libc, "malloc");
  auto* found_free = find<void(void*)>(libc, "free");
  repeat_while_collecting([&](std::size_t turn) {
    const std::size_t size = some_size(turn);
    void* block = found_malloc(size);
    fill(block, size, turn);
    block = realloc(block, 2 * size);
    CHECK(block != nullptr && intact(block, size, turn));
    free(block);
    found_free(malloc(size));
  });
}

SCENARIO(beside_another_preload) {
  if (const auto* sleeps = static_cast<const int*>(dlsym(RTLD_DEFAULT, "wrapped_sleeps"))) {
    repeat_while_collecting([&](std::size_t turn) {
      const timespec time{0, 20 * kMillisecond};
      CHECK(nanosleep(&time, nullptr) == 0);
      free(calloc(1, some_size(turn)));
    });
    CHECK(*sleeps > 0);
    // By its own name, which the header would replace with fallocate64.
    CHECK(find<decltype(fallocate)>(RTLD_DEFAULT, "fallocate")(memfd_create("", 0), 0, 0, 1) == 0);
    CHECK(poll(nullptr, 0, 0) == 0 && signal(SIGUSR1, SIG_IGN) == SIG_DFL);
    handle(SIGUSR1, nullptr);
    static volatile bool handled = false;
    const sighandler_t first = [](int) { abort(); };
    CHECK(sysv_signal(SIGUSR2, first) == SIG_DFL);
    await_cycle();
    handle(SIGUSR2, [](int, siginfo_t*, void*) { handled = true; });
    CHECK(*find<sighandler_t>(RTLD_DEFAULT, "chained_handler") == first);
    CHECK(raise(SIGUSR2) == 0 && handled);
    char* block = filled_block(16 * kPage, 0);
    repeat_while_collecting([&](std::size_t turn) {
      handle(turn % 2 == 0 ? SIGSYS : SIGSEGV, [](int, siginfo_t*, void*) { abort(); });
      fill(block, 16 * kPage, turn), nap(10 * kMillisecond);
    });
    return;
  }
  const char* ours = on_gleaner() ? getenv("LD_PRELOAD") : "";
  const char* other = beside_program("libother_preload.so");
  for (const bool ours_first : {true, false}) {
    char* both = nullptr;
    CHECK(asprintf(&both, "%s:%s", ours_first ? ours : other, ours_first ? other : ours) > 0);
    CHECK(status_of(spawn([&] {
            CHECK(setenv("LD_PRELOAD", both, 1) == 0);
            exec_scenario("beside_another_preload");
          })) == 0);
  }
  leak_and_collect();
}

// As ctypes and JNA do it.
SCENARIO(sleep_found_through_a_library_handle) {
  auto* found_sleep = find<int(useconds_t)>(open_library("libc.so.6"), "usleep");
  repeat_while_collecting([&](std::size_t) { CHECK(found_sleep(20'000) == 0); });
}

// The block ends where its mapping does, so realloc must not read as much as it is asked for.
SCENARIO(blocks_of_another_allocator_reach_realloc_and_free) {
  if (!on_gleaner()) return leak_and_collect();  // glibc would abort.
  auto* pages = static_cast<char*>(map_pages(2 * kPage));
  CHECK(munmap(pages + kPage, kPage) == 0);
  repeat_while_collecting([&](std::size_t turn) {
    const std::size_t size = 16 + turn % 200 * 16;
    char* volatile foreign = pages + kPage - size;
    fill(foreign, size, turn);
    void* block = realloc(foreign, 4 * kPage);
    CHECK(block != nullptr && intact(block, size, turn));
    free(block);
    foreign = pages;
    free(foreign);
  });
}

// The loader runs the constructors of preloads from the last to the first.
SCENARIO(malloc_before_our_constructor) {
  if (void* early = dlsym(RTLD_DEFAULT, "plugin_early_text")) {
    leak_and_collect();
    return CHECK(strcmp(reinterpret_cast<const char* (*)()>(early)(), "early") == 0);
  }
  char* preloads = nullptr;
  const char* first = on_gleaner() ? getenv("LD_PRELOAD") : "";
  CHECK(asprintf(&preloads, "%s %s", first, beside_program("libplugin.so")) > 0);
  CHECK(setenv("LD_PRELOAD", preloads, 1) == 0);
  exec_scenario("malloc_before_our_constructor");
}

SCENARIO(malloc_after_exit_has_begun) {
  leak_and_collect();
  CHECK(atexit(expect_sound_heap) == 0);
  // A stream is flushed after every destructor has run, gleaner's included.
  cookie_io_functions_t functions{};
  functions.write = [](void*, const char*, size_t size) -> ssize_t {
    for (std::size_t turn = 0; turn < 100; ++turn) free(usable(malloc(some_size(turn)), 1));
    return static_cast<ssize_t>(size);
  };
  CHECK(fputs("unflushed", fopencookie(nullptr, "w", functions)) >= 0);
}

SCENARIO(exit_while_threads_allocate) {
  for (int i = 0; i < 2; ++i) {
    new Thread([] {
      for (std::size_t turn = 0;; ++turn) free(filled_block(some_size(turn), turn));
    });
  }
  leak_and_collect();
}

SCENARIO(static_tls_is_left_for_others) {
  leak_and_collect();
  void* library = open_library(beside_program("libstatic_tls.so"));
  void* storage = find<void*()>(library, "static_tls_storage")();
  fill(storage, 1024, 1);
  leak_and_collect();
  CHECK(intact(storage, 1024, 1));
}

SCENARIO(unwinding_beside_the_loader) {
  std::atomic<bool> done = false;
  const Thread walker([&] {
    const auto allocate = [](dl_phdr_info*, size_t, void*) { return free(malloc(5000)), 0; };
    while (!done) dl_iterate_phdr(allocate, nullptr), nap(50'000);
  });
  const Thread thrower([&] {
    for (std::size_t turn = 0; !done; ++turn, nap(50'000)) {
      try {
        throw filled_block(100, turn);
      } catch (char* block) {
        CHECK(intact(block, 100, turn));
        void* frames[16];
        CHECK(backtrace(frames, 16) > 1);
      }
    }
  });
  repeat_while_collecting([](std::size_t turn) {
    CHECK(dlclose(open_library("libplugin.so")) == 0);
    if (turn % 16 == 0) CHECK(status_of(spawn([] { free(filled_block(100, 0)); })) == 0);
  });
  done = true;
}

// glibc aborts on the next two.

WORKLOAD(free_twice) {
  const auto size = static_cast<std::size_t>(argument(0));
  char* volatile block = filled_block(size, 0);
  free(block);
  free(block);
  CHECK(stats().invalid_frees == 1);
  CHECK(malloc(size) != malloc(size));
  expect_sound_heap();
}

WORKLOAD(free_what_is_no_block) {
  static char global[256];
  char local[256];
  char* small = filled_block(256, 1);
  char* large = filled_block(kMiB, 2);
  auto* mapped = static_cast<char*>(map_pages(kPage));
  fill(global, 256, 3), fill(local, 256, 4), fill(mapped, 256, 5);
  char* volatile addresses[] = {small + 16,  small + 1,  large + kPage,
                                global + 32, local + 32, mapped};
  for (char* address : addresses) free(address);
  CHECK(stats().invalid_frees == sizeof addresses / sizeof *addresses);
  expect_sound_heap();
  CHECK(intact(small, 256, 1) && intact(large, kMiB, 2));
  CHECK(intact(global, 256, 3) && intact(local, 256, 4) && intact(mapped, 256, 5));
}
