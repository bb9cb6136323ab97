#include "scanner/sandbox.h"

#include <sched.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <span>

#include "lib/heap/hooks.h"
#include "lib/os/careful_read.h"
#include "lib/os/file.h"
#include "lib/os/seccomp.h"
#include "lib/os/thread.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/barrier/uffd.h"
#include "scanner/collector.h"

namespace gleaner::scanner {
namespace {

// With the arguments that filters are known to look at.
struct Call {
  long number;
  std::array<std::uint64_t, 4> arguments{};
};

constexpr std::uint64_t kReadWrite = PROT_READ | PROT_WRITE;
constexpr std::uint64_t kUnknownIoctl = 0xc0606610;

// clang-format off
constexpr std::array<Call, 46> kCollectorCalls{{
    {SYS_clone, {os::BareThread::kCloneFlags}}, {SYS_exit}, {SYS_prctl, {PR_SET_NAME}},
    {SYS_close_range}, {SYS_getpid}, {SYS_gettid}, {SYS_tgkill}, {SYS_rt_tgsigqueueinfo},
    {SYS_rt_sigaction}, {SYS_rt_sigprocmask}, {SYS_rt_sigreturn}, {SYS_rt_sigpending},
    {SYS_futex, {0, FUTEX_WAIT_PRIVATE}}, {SYS_futex, {0, FUTEX_WAKE_PRIVATE}}, {SYS_futex, {0, FUTEX_WAIT}},
    {SYS_clock_gettime, {CLOCK_THREAD_CPUTIME_ID}}, {SYS_clock_getres}, {SYS_nanosleep},
    {SYS_sched_getaffinity}, {SYS_sysinfo},
    {SYS_openat, {0, 0, O_RDONLY | O_CLOEXEC | O_NOCTTY}}, {SYS_openat, {0, 0, O_RDWR | O_TMPFILE}},
    {SYS_close}, {SYS_pread64}, {SYS_pwrite64}, {SYS_write}, {SYS_lseek}, {SYS_getdents64},
    {SYS_fstat}, {SYS_fstatfs}, {SYS_fcntl, {2, F_GETFL}}, {SYS_ioctl, {3, kUnknownIoctl}},
    {SYS_ftruncate}, {SYS_fdatasync}, {SYS_fadvise64}, {SYS_getsockopt}, {SYS_ppoll},
    {SYS_process_vm_readv}, {SYS_mincore}, {SYS_munmap},
    {SYS_mmap, {0, 0, kReadWrite, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE}},
    {SYS_madvise, {0, 0, MADV_DONTNEED}}, {SYS_madvise, {0, 0, MADV_RANDOM}},
    {SYS_madvise, {0, 0, MADV_DONTDUMP}}, {SYS_rt_sigtimedwait}, {SYS_unlinkat}}};
constexpr std::array<Call, 1> kUffdCalls{{{SYS_userfaultfd}}};
constexpr std::array<Call, 3> kTrapCalls{{
    {SYS_prctl, {PR_SET_SYSCALL_USER_DISPATCH}}, {SYS_mprotect, {0, 0, kReadWrite}}, {SYS_sched_yield}}};
constexpr std::array<Call, 2> kAdviceCalls{{
    {SYS_madvise, {0, 0, MADV_HUGEPAGE}}, {SYS_madvise, {0, 0, MADV_NOHUGEPAGE}}}};
// clang-format on

template <typename Survives>
FilterVerdict judge(Survives survives) {
  return {survives(kCollectorCalls), survives(kUffdCalls), survives(kTrapCalls),
          survives(kAdviceCalls)};
}

}  // namespace

FilterVerdict judge_filter(Address program) {
  sock_fprog header{};
  if (os::copy_readable(Range::sized(program, sizeof header), &header) != sizeof header) return {};
  const std::span<const sock_filter> steps(header.filter,
                                           header.filter != nullptr ? header.len : 0);
  return judge([&](std::span<const Call> calls) {
    return std::ranges::all_of(calls, [&](const Call& call) {
      seccomp_data data{};
      data.nr = static_cast<int>(call.number);
      data.arch = cpu::kCallConvention;
      std::ranges::copy(call.arguments, data.args);
      const std::uint32_t action = os::run_filter(steps, data) & SECCOMP_RET_ACTION_FULL;
      return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
             action == SECCOMP_RET_ERRNO;
    });
  });
}

void obey(const FilterVerdict& verdict) {
  if (!verdict.collector)
    forbid_collector("a seccomp filter forbids calls that the collector needs");
  if (!verdict.uffd) barrier::forbid_uffd();
  if (!verdict.call_traps) barrier::forbid_call_traps();
  if (!verdict.huge_page_advice) heap::policy.gives_huge_page_advice.set(false);
}

}  // namespace gleaner::scanner
