// Calls that change the process. A row only names the system call that it amounts to.
#include <grp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdio>

#include "interpose/export.h"
#include "interpose/process_calls.h"
#include "interpose/startup.h"
#include "lib/os/system_call.h"
#include "scanner/collector.h"

using namespace gleaner;

extern "C" int capset(void* header, const void* data) noexcept;

namespace {

template <typename Result, typename... Parameters, typename... Values>
Result forward(long number, Result (*next)(Parameters...), Values... values) {
  const long result = interpose::change_process(number, {os::as_argument(values)...},
                                                [&] { return os::as_argument(next(values...)); });
  if constexpr (std::is_pointer_v<Result>) {
    return reinterpret_cast<Result>(result);
  } else {
    return static_cast<Result>(result);
  }
}

template <typename Call>
int amounting_to(long number, const interpose::Arguments& arguments, Call call) {
  return static_cast<int>(
      interpose::change_process(number, arguments, [&] { return long{call()}; }));
}

// The stream keeps the number of its descriptor.
template <typename Reopen>
FILE* reopen(Reopen next, const char* path, const char* mode, FILE* stream) {
  FILE* result = nullptr;
  amounting_to(SYS_dup3, {-1, stream->_fileno},
               [&] { return (result = next(path, mode, stream)) != nullptr ? 0 : -1; });
  return result;
}

}  // namespace

#define SAME_CALL(name, ...) forward(SYS_##name, GLEANER_NEXT(name), __VA_ARGS__)

// clang-format off
GLEANER_EXPORT void* mmap(void* at, size_t size, int access, int flags, int file, off_t offset) noexcept { return SAME_CALL(mmap, at, size, access, flags, file, offset); }
GLEANER_EXPORT void* mmap64(void* at, size_t size, int access, int flags, int file, off64_t offset) noexcept { return forward(SYS_mmap, GLEANER_NEXT(mmap64), at, size, access, flags, file, offset); }
GLEANER_EXPORT int munmap(void* at, size_t size) noexcept { return SAME_CALL(munmap, at, size); }
GLEANER_EXPORT int mprotect(void* at, size_t size, int access) noexcept { return SAME_CALL(mprotect, at, size, access); }
GLEANER_EXPORT int pkey_mprotect(void* at, size_t size, int access, int key) noexcept { return SAME_CALL(pkey_mprotect, at, size, access, key); }
GLEANER_EXPORT int madvise(void* at, size_t size, int advice) noexcept { return SAME_CALL(madvise, at, size, advice); }
GLEANER_EXPORT int mlock(const void* at, size_t size) noexcept { return SAME_CALL(mlock, at, size); }
GLEANER_EXPORT int mlock2(const void* at, size_t size, unsigned flags) noexcept { return SAME_CALL(mlock2, at, size, flags); }
GLEANER_EXPORT int munlock(const void* at, size_t size) noexcept { return SAME_CALL(munlock, at, size); }
GLEANER_EXPORT int mlockall(int flags) noexcept { return SAME_CALL(mlockall, flags); }
GLEANER_EXPORT int munlockall() noexcept { return forward(SYS_munlockall, GLEANER_NEXT(munlockall)); }

GLEANER_EXPORT int setuid(uid_t user) noexcept { return SAME_CALL(setuid, user); }
GLEANER_EXPORT int setgid(gid_t group) noexcept { return SAME_CALL(setgid, group); }
GLEANER_EXPORT int setreuid(uid_t real, uid_t effective) noexcept { return SAME_CALL(setreuid, real, effective); }
GLEANER_EXPORT int setregid(gid_t real, gid_t effective) noexcept { return SAME_CALL(setregid, real, effective); }
GLEANER_EXPORT int setresuid(uid_t real, uid_t effective, uid_t saved) noexcept { return SAME_CALL(setresuid, real, effective, saved); }
GLEANER_EXPORT int setresgid(gid_t real, gid_t effective, gid_t saved) noexcept { return SAME_CALL(setresgid, real, effective, saved); }
GLEANER_EXPORT int seteuid(uid_t user) noexcept { return amounting_to(SYS_setresuid, {-1, user, -1}, [&] { return GLEANER_NEXT(seteuid)(user); }); }
GLEANER_EXPORT int setegid(gid_t group) noexcept { return amounting_to(SYS_setresgid, {-1, group, -1}, [&] { return GLEANER_NEXT(setegid)(group); }); }
GLEANER_EXPORT int setgroups(size_t count, const gid_t* groups) noexcept { return SAME_CALL(setgroups, count, groups); }
GLEANER_EXPORT int capset(void* header, const void* data) noexcept { return SAME_CALL(capset, header, data); }

GLEANER_EXPORT int close_range(unsigned first, unsigned last, int flags) noexcept { return SAME_CALL(close_range, first, last, flags); }
GLEANER_EXPORT int dup2(int from, int to) noexcept { return SAME_CALL(dup2, from, to); }
GLEANER_EXPORT int dup3(int from, int to, int flags) noexcept { return SAME_CALL(dup3, from, to, flags); }
GLEANER_EXPORT FILE* freopen(const char* path, const char* mode, FILE* stream) { return reopen(GLEANER_NEXT(freopen), path, mode, stream); }
GLEANER_EXPORT FILE* freopen64(const char* path, const char* mode, FILE* stream) { return reopen(GLEANER_NEXT(freopen64), path, mode, stream); }

GLEANER_EXPORT int unshare(int flags) noexcept { return SAME_CALL(unshare, flags); }
GLEANER_EXPORT int setns(int file, int kind) noexcept { return SAME_CALL(setns, file, kind); }
GLEANER_EXPORT int chroot(const char* path) noexcept { return SAME_CALL(chroot, path); }
GLEANER_EXPORT pid_t _Fork() noexcept { return forward(SYS_fork, GLEANER_NEXT(_Fork)); }
// clang-format on

GLEANER_EXPORT int initgroups(const char* user, gid_t group) {
  const int result = GLEANER_NEXT(initgroups)(user, group);
  // With more groups than this the repeated call fails, and our threads start afresh instead.
  std::array<gid_t, 256> groups{};
  const long count = os::call(SYS_getgroups, groups.size(), groups.data());
  return amounting_to(SYS_setgroups, {count, os::as_argument(groups.data())},
                      [&] { return result; });
}

GLEANER_EXPORT void* mremap(void* at, size_t size, size_t new_size, int flags, ...) noexcept {
  va_list list;
  va_start(list, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(list, void*) : nullptr;
  va_end(list);
  return pointer_to(interpose::change_process(
      SYS_mremap,
      {os::as_argument(at), os::as_argument(size), os::as_argument(new_size), flags,
       os::as_argument(target)},
      [&] { return os::as_argument(GLEANER_NEXT(mremap)(at, size, new_size, flags, target)); }));
}

GLEANER_EXPORT int prctl(int option, ...) noexcept {
  interpose::Arguments arguments{option};
  va_list list;
  va_start(list, option);
  for (std::size_t index = 1; index < 5; ++index) arguments[index] = va_arg(list, long);
  va_end(list);
  return amounting_to(SYS_prctl, arguments, [&] {
    return GLEANER_NEXT(prctl)(option, arguments[1], arguments[2], arguments[3], arguments[4]);
  });
}

GLEANER_EXPORT int clone(int (*run)(void*), void* stack, int flags, void* argument, ...) noexcept {
  std::array<void*, 3> more{};
  va_list list;
  va_start(list, argument);
  for (void*& value : more) value = va_arg(list, void*);
  va_end(list);
  const auto next = GLEANER_NEXT(clone);
  if ((flags & CLONE_VM) != 0 || run == nullptr) {
    return next(run, stack, flags, argument, more[0], more[1], more[2]);
  }
  // The child does not return from the call, so it must take its own steps after the fork.
  using Start = std::pair<int (*)(void*), void*>;
  Start start{run, argument};
  const auto begin_child = [](void* opaque) {
    interpose::after_fork_in_child();
    const auto [function, value] = *static_cast<Start*>(opaque);
    const int status = function(value);
    // It ends with exit, not exit_group, which would leave our threads behind.
    scanner::end_collector();
    return status;
  };
  return amounting_to(SYS_fork, {}, [&] {
    return next(begin_child, stack, flags, &start, more[0], more[1], more[2]);
  });
}
