#include "scanner/sandbox.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "lib/os/elf_image.h"
#include "lib/os/file.h"
#include "lib/os/memory.h"
#include "lib/os/seccomp.h"
#include "lib/os/signals.h"
#include "lib/os/thread.h"
#include "scanner/filter_signs.h"
#include "scanner/live/server.h"
#include "scanner/world/signal_actions.h"

namespace gleaner::scanner {
namespace {

enum Need : bool { kOptional, kEssential };

// With the arguments that filters are known to look at.
struct Call {
  Need need;
  long number;
  std::array<long, 4> arguments{};
};

constexpr long kReadWrite = PROT_READ | PROT_WRITE;
constexpr long kPagemapScan = 0xc0606610;

// Every call that gleaner makes of its own accord, but for mmap, munmap, futex and rt_sigreturn,
// without which glibc's malloc or any handler would be killed too.
// clang-format off
constexpr auto kCalls = std::to_array<Call>({
    {kEssential, SYS_clone, {os::BareThread::kCloneFlags}},
    {kEssential, SYS_getpid}, {kEssential, SYS_gettid}, {kEssential, SYS_tgkill},
    {kEssential, SYS_rt_tgsigqueueinfo}, {kEssential, SYS_rt_sigaction},
    {kEssential, SYS_rt_sigprocmask}, {kEssential, SYS_close}, {kEssential, SYS_pread64},
    {kEssential, SYS_openat, {AT_FDCWD, 0, O_RDONLY | O_CLOEXEC | O_NOCTTY}},
    {kEssential, SYS_openat, {3, 0, O_RDWR | O_TMPFILE | O_CLOEXEC}},
    {kEssential, SYS_lseek}, {kEssential, SYS_getdents64},
    {kOptional, SYS_close_range}, {kOptional, SYS_unshare, {CLONE_FILES}}, {kOptional, SYS_kill},
    {kOptional, SYS_prctl, {PR_SET_NAME}}, {kOptional, SYS_prctl, {PR_SET_SYSCALL_USER_DISPATCH}},
    {kOptional, SYS_mprotect, {0, 0, kReadWrite}}, {kOptional, SYS_sched_yield},
    {kOptional, SYS_userfaultfd}, {kOptional, SYS_ioctl, {3, kPagemapScan}},
    {kOptional, SYS_process_vm_readv}, {kOptional, SYS_mincore}, {kOptional, SYS_sysinfo},
    {kOptional, SYS_madvise, {0, 0, MADV_DONTNEED}}, {kOptional, SYS_madvise, {0, 0, MADV_RANDOM}},
    {kOptional, SYS_madvise, {0, 0, MADV_DONTDUMP}}, {kOptional, SYS_madvise, {0, 0, MADV_HUGEPAGE}},
    {kOptional, SYS_madvise, {0, 0, MADV_NOHUGEPAGE}},
    {kOptional, SYS_pwrite64}, {kOptional, SYS_ftruncate}, {kOptional, SYS_fdatasync},
    {kOptional, SYS_fadvise64}, {kOptional, SYS_fstatfs}, {kOptional, SYS_unlinkat},
    {kOptional, SYS_mremap, {0, 0, 0, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP}},
    {kOptional, SYS_readlinkat}, {kOptional, SYS_prlimit64, {0, RLIMIT_AS}},
    {kOptional, SYS_io_uring_enter}, {kOptional, SYS_pipe2}, {kOptional, SYS_vmsplice},
    {kOptional, SYS_read}, {kOptional, SYS_renameat},
    {kOptional, SYS_write, {2}}, {kOptional, SYS_newfstatat}, {kOptional, SYS_fcntl, {2, F_GETFL}},
    {kOptional, SYS_rt_sigpending}, {kOptional, SYS_rt_sigtimedwait}, {kOptional, SYS_getsockopt},
    {kOptional, SYS_clock_gettime, {CLOCK_THREAD_CPUTIME_ID}}, {kOptional, SYS_clock_getres},
    {kOptional, SYS_nanosleep}, {kOptional, SYS_sched_getaffinity}, {kOptional, SYS_getgroups},
    {kOptional, SYS_sched_setaffinity, {1}}, {kOptional, SYS_sched_getscheduler, {1}},
    {kOptional, SYS_sched_setscheduler, {1}}, {kOptional, SYS_getpriority, {PRIO_PROCESS, 1}},
    {kOptional, SYS_setpriority, {PRIO_PROCESS, 1}},
    {kOptional, SYS_getcwd}, {kOptional, SYS_ppoll},
    {kOptional, SYS_socket, {AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC}},
    {kOptional, SYS_socketpair, {AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC}},
    {kOptional, SYS_bind}, {kOptional, SYS_listen}, {kOptional, SYS_accept4},
    {kOptional, SYS_setsockopt, {3, SOL_SOCKET, live::kPassRights}},
    {kOptional, SYS_getsockopt, {3, SOL_SOCKET, SO_PEERCRED}}, {kOptional, SYS_getresuid},
    {kOptional, SYS_recvfrom, {3, 0, 0, MSG_DONTWAIT}},
    {kOptional, SYS_sendto, {3, 0, 0, MSG_DONTWAIT | MSG_NOSIGNAL}},
    {kOptional, SYS_sendmsg, {3, 0, MSG_DONTWAIT | MSG_NOSIGNAL}},
    {kOptional, SYS_memfd_create, {0, MFD_CLOEXEC}}});

// Those that are made before an unknown filter has been tried out, or in order to try it out.
constexpr auto kUntriedCalls = std::to_array<Call>({
    {kEssential, SYS_getpid}, {kEssential, SYS_gettid}, {kEssential, SYS_rt_sigprocmask},
    {kEssential, SYS_rt_sigaction}, {kEssential, SYS_madvise, {0, 0, MADV_DONTNEED}},
    {kEssential, SYS_madvise, {0, 0, MADV_NOHUGEPAGE}}, {kEssential, SYS_madvise, {0, 0, MADV_HUGEPAGE}},
    {kEssential, SYS_mmap, {0, kPageSize, kReadWrite, MAP_SHARED | MAP_ANONYMOUS}},
    {kEssential, SYS_clone, {CLONE_VFORK}}, {kEssential, SYS_wait4, {1, 0, __WALL}}});
// clang-format on

// In a set of calls, this one stands for all of kUntriedCalls. No kernel has it.
constexpr long kTrial = 400;

// The kernel has ignored RLIMIT_LOCKS since 2.4, and exec keeps it.
constexpr rlim_t kHostileFilterMark = 0x676c6e72;
// Plus the number of filters, none of which makes the trial fatal.
constexpr rlim_t kMildFiltersMark = 0x676c0000;

constinit bool examined = false;
constinit bool trial_is_trusted = false;
constinit std::optional<os::CallSet> forbidden_before_doubt;

os::CallSet all_calls() {
  os::CallSet calls;
  for (const Call& call : kCalls) calls.add(call.number);
  calls.add(kTrial);
  return calls;
}

bool punishes(Address program, const Call& call) {
  if (program == 0) return true;
  const auto& header = *pointer_to<const sock_fprog>(program);
  const std::span<const sock_filter> steps(header.filter,
                                           header.filter != nullptr ? header.len : 0);
  seccomp_data data{};
  data.nr = static_cast<int>(call.number);
  data.arch = cpu::kCallConvention;
  std::ranges::copy(call.arguments, data.args);
  const std::uint32_t action = os::run_filter(steps, data) & SECCOMP_RET_ACTION_FULL;
  return action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG && action != SECCOMP_RET_ERRNO;
}

// Runs in a child that is there to be killed. Under a second filter that fails every call, nothing
// is done, and yet the first filter's harsher answers still count.
[[noreturn]] void try_calls(std::atomic<std::size_t>& next) {
  constexpr std::array<sock_filter, 4> kFailAllButExit{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
  }};
  const sock_fprog program{kFailAllButExit.size(),
                           const_cast<sock_filter*>(kFailAllButExit.data())};
  os::change_mask(SIG_SETMASK, os::kAllSignals);  // So that a trap is fatal.
  cpu::system_call(SYS_prctl, PR_SET_DUMPABLE, 0);
  cpu::system_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1);
  if (cpu::system_call(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, os::as_argument(&program)) ==
      0) {
    while (next++ < kCalls.size()) {
      const auto [need, number, arguments] = kCalls[next - 1];
      cpu::system_call(number, arguments[0], arguments[1], arguments[2], arguments[3]);
    }
  }
  for (;;) cpu::system_call(SYS_exit_group);
}

// A filter may answer with SIGSYS, for the program to handle. Our own calls just fail.
bool refuse_trapped_call(siginfo_t& info, cpu::Context context) {
  constexpr int kFromFilter = 1;  // SYS_SECCOMP
  const bool ours = info.si_code == kFromFilter &&
                    os::ElfImage::own().segment_at(context.instruction()) != nullptr;
  if (ours) context.set_call_result(-EPERM);
  return ours;
}

// The children send no signal when they end, and the program's wait() does not see them.
os::CallSet probe() {
  const long page =
      cpu::system_call(SYS_mmap, 0, kPageSize, kReadWrite, MAP_SHARED | MAP_ANONYMOUS, -1);
  if (os::failed(page)) return all_calls();
  auto& next = *pointer_to<std::atomic<std::size_t>>(page);
  os::CallSet punished;
  world::claim_signal(SIGSYS, refuse_trapped_call);
  world::adopt_handlers();
  const os::SignalsBlocked blocked;
  os::change_mask(SIG_UNBLOCK, os::signal_bit(SIGSYS));
  while (next < kCalls.size()) {
    const std::size_t before = next;
    const long child = cpu::system_call(SYS_clone, CLONE_VFORK);
    if (child == 0) try_calls(next);
    if (child > 0) cpu::system_call(SYS_wait4, child, 0, __WALL);
    if (next == before) {
      punished = all_calls();
      break;
    }
    if (next <= kCalls.size()) punished.add(kCalls[next - 1].number);
  }
  cpu::system_call(SYS_munmap, page, kPageSize);
  return punished;
}

rlimit limit_on_locks() {
  rlimit limit{};
  os::call(SYS_prlimit64, 0, RLIMIT_LOCKS, nullptr, &limit);
  return limit;
}

void leave_word(rlim_t mark) {
  rlimit limit = limit_on_locks();
  limit.rlim_cur = mark;
  os::call(SYS_prlimit64, 0, RLIMIT_LOCKS, &limit, nullptr);
}

bool may_try_filters() {
  if (trial_is_trusted || !os::is_filtered()) return true;
  return limit_on_locks().rlim_cur == kMildFiltersMark + count_filters() ||
         filters_seem_to_allow_children();
}

os::CallSet calls_beyond_the_plainest() {
  os::CallSet calls = all_calls();
  for (const long number : {SYS_openat, SYS_close, SYS_pread64, SYS_newfstatat, SYS_mprotect,
                            SYS_prlimit64, SYS_write}) {
    calls.remove(number);
  }
  return calls;
}

// The allocator has been making some calls all along, and goes on.
void begin_doubt() {
  forbidden_before_doubt = os::forbidden_calls;
  os::CallSet calls = calls_beyond_the_plainest();
  for (const Call& call : kUntriedCalls) calls.remove(call.number);
  calls.remove(kTrial);
  os::forbidden_calls |= calls;
}

}  // namespace

os::CallSet calls_punished_by(Address program) {
  os::CallSet punished;
  for (const Call& call : kCalls) {
    if (punishes(program, call)) punished.add(call.number);
  }
  for (const Call& call : kUntriedCalls) {
    if (punishes(program, call)) punished.add(kTrial);
  }
  return punished;
}

bool punishes_mapping_code(Address program) {
  return punishes(program,
                  {kOptional, SYS_mmap, {0, 0, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED}});
}

void prepare_for_filter(const os::CallSet& punished) {
  examined = examined || !os::is_filtered();
  if (os::forbidden_calls.has(kTrial)) return;
  if (punished.has(kTrial)) {
    if (can_collect_without(punished)) examine_inherited_filter();  // It is now or never.
    forbidden_before_doubt.reset();
    leave_word(kHostileFilterMark);
    return;
  }
  if (forbidden_before_doubt) *forbidden_before_doubt |= punished;
  // Afterwards the signs will not fit the number of filters.
  trial_is_trusted = may_try_filters();
  if (trial_is_trusted) leave_word(kMildFiltersMark + count_filters() + 1);
}

void notice_inherited_filter() {
  if (limit_on_locks().rlim_cur == kHostileFilterMark && os::is_filtered()) {
    os::forbidden_calls = calls_beyond_the_plainest();
  }
}

void trust_inherited_filter() { trial_is_trusted = true; }

void examine_inherited_filter() {
  // If the program has added a filter that rules the collector out, the probe may be fatal.
  if (examined || !can_collect_without(forbidden_before_doubt.value_or(os::forbidden_calls)))
    return;
  if (!may_try_filters()) {
    if (!filter_is_in_doubt()) begin_doubt();
    return;
  }
  if (filter_is_in_doubt()) os::forbidden_calls = *std::exchange(forbidden_before_doubt, {});
  examined = trial_is_trusted = true;
  if (os::is_filtered()) os::forbidden_calls |= probe();
  os::filter_is_known.set(true);
}

bool filter_is_in_doubt() { return forbidden_before_doubt.has_value(); }

bool can_collect_without(const os::CallSet& calls) {
  return std::ranges::none_of(
      kCalls, [&](const Call& call) { return call.need == kEssential && calls.has(call.number); });
}

}  // namespace gleaner::scanner
