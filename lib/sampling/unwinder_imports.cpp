#include "lib/sampling/unwinder_imports.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <initializer_list>

#include "lib/os/table.h"

namespace gleaner::sampling {
namespace {

// libunwind keeps pools of what it has been given, which soon stop growing.
constinit os::Region arena{4 * kMiB};
constinit std::size_t arena_used = 0;
constinit int error_number = 0;
constinit std::array<void*, 5> landing{};

[[noreturn]] void give_up() { __builtin_longjmp(landing.data(), 1); }

long succeed() { return 0; }
long fail() { return -1; }
long page_size() { return kPageSize; }
int* errno_location() { return &error_number; }

void* allocate(std::size_t bytes) {
  const std::size_t start = align_up(arena_used, bytes >= kPageSize ? kPageSize : 16);
  if (bytes > kMiB || !arena.ensure(start + bytes)) give_up();
  arena_used = start + bytes;
  return pointer_to(arena.start() + start);
}
void* allocate_array(std::size_t count, std::size_t size) { return allocate(count * size); }
void* map(void* /*hint*/, std::size_t bytes) { return allocate(bytes); }
long system_call(long number, void* hint, std::size_t bytes) {
  return number == SYS_mmap ? os::as_argument(map(hint, bytes)) : -1;
}

}  // namespace

Address import_for_unwinder(std::string_view name) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  const auto address = [](auto* function) { return reinterpret_cast<Address>(function); };
  if (is({"memcpy", "memmove", "__memcpy_chk", "__memmove_chk"})) return address(memmove);
  if (is({"memset", "__memset_chk"})) return address(memset);
  if (is({"malloc"})) return address(allocate);
  if (is({"calloc"})) return address(allocate_array);
  if (is({"mmap", "mmap64"})) return address(map);
  if (is({"syscall"})) return address(system_call);
  if (is({"getpagesize", "sysconf"})) return address(page_size);
  if (is({"__errno_location"})) return address(errno_location);
  if (is({"free", "munmap", "getenv", "sigfillset", "sigprocmask", "pthread_sigmask"}) ||
      name.starts_with("pthread_mutex_")) {
    return address(succeed);
  }
  if (is({"pipe", "pipe2", "fcntl", "close", "mincore", "msync"})) return address(fail);
  return address(give_up);
}

bool call_unwinder(const Exclusive&, FunctionRef<void()> work) {
  if (__builtin_setjmp(landing.data()) != 0) return false;
  work();
  return true;
}

}  // namespace gleaner::sampling
