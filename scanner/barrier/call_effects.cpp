#include "scanner/barrier/call_effects.h"

#include <linux/futex.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "lib/heap/page_map.h"
#include "lib/os/careful_read.h"

namespace gleaner::barrier {
namespace {

using Visit = FunctionRef<void(Range)>;

Range buffer(Address start, std::size_t bytes) {
  return Range::sized(start, std::min(bytes, os::kMaxHeapBytes));
}

// The rest of the block that `pointer` is in, which no correct call writes beyond.
void visit_rest_of_block(Address pointer, Visit visit) {
  visit({pointer, std::max(pointer, writable_around(pointer).end)});
}

// Each item is copied first, since the array may be as bad as the kernel is about to say it is.
template <typename Item, typename VisitItem>
bool for_each_item(Address array, std::size_t count, VisitItem visit_item) {
  // The kernel's own limit, UIO_MAXIOV.
  constexpr std::size_t kMostItems = 1024;
  for (std::size_t index = 0; index < count; ++index) {
    Item item{};
    const Range memory = Range::sized(array + index * sizeof item, sizeof item);
    if (index >= kMostItems || os::copy_readable(memory, &item) != sizeof item ||
        !visit_item(item)) {
      return false;
    }
  }
  return true;
}

bool visit_vector(Address array, std::size_t count, Visit visit) {
  return for_each_item<iovec>(array, count, [&](const iovec& piece) {
    visit(buffer(address_of(piece.iov_base), piece.iov_len));
    return true;
  });
}

bool visit_message(const msghdr& message, Visit visit) {
  visit(buffer(address_of(message.msg_name), message.msg_namelen));
  visit(buffer(address_of(message.msg_control), message.msg_controllen));
  return visit_vector(address_of(message.msg_iov), message.msg_iovlen, visit);
}

bool is_flat_ioctl(Address request) {
  constexpr unsigned kTerminals = 'T';  // With FIONREAD and FIONBIO. None follows a pointer.
  return _IOC_TYPE(request) == kTerminals && _IOC_DIR(request) != (_IOC_READ | _IOC_WRITE);
}

bool is_flat_socket_option(int level, int name) {
  constexpr int kXdp = 283;             // SOL_XDP, where an option pins the memory that it names.
  constexpr int kZeroCopyReceive = 35;  // TCP_ZEROCOPY_RECEIVE
  return level != kXdp && !(level == IPPROTO_TCP && name == kZeroCopyReceive);
}

// The calls that we have read about. In the gap are those that a tracer's probes make, which the
// kernel punishes if they come from anywhere else.
bool is_familiar(long number) {
  return (number >= 0 && number <= SYS_rseq) ||
         (number >= SYS_pidfd_send_signal && number <= SYS_epoll_pwait2);
}

}  // namespace

Range writable_around(Address address) {
  // Read once: the span may be revived at any moment.
  const heap::MapEntry entry = heap::page_map.at(address);
  return entry.is_dormant() ? entry.dormant_memory(address) : heap::block_around(address);
}

bool for_each_output(long number, const std::array<Address, 6>& arguments, Visit visit) {
  const auto [first, second, third, fourth, fifth, sixth] = arguments;
  const auto outside_heap = [](Address start, std::size_t bytes) {
    return !buffer(start, bytes).overlaps(heap::heap_range());
  };
  const auto flat = [&](std::initializer_list<Address> pointers) {
    for (const Address pointer : pointers) visit_rest_of_block(pointer, visit);
    return true;
  };
  // clang-format off
  switch (number) {
    case SYS_write: case SYS_writev: case SYS_pwrite64: case SYS_pwritev: case SYS_sendto:
    case SYS_sendmsg: case SYS_close: case SYS_openat: case SYS_lseek: case SYS_sched_yield:
    case SYS_getpid: case SYS_gettid: case SYS_epoll_ctl: case SYS_connect:
    case SYS_shutdown: case SYS_socket: case SYS_fsync: case SYS_fdatasync: case SYS_kill:
    case SYS_tgkill: case SYS_pause: case SYS_rt_sigsuspend: case SYS_exit_group: case SYS_brk:
    case SYS_restart_syscall: case SYS_membarrier:
      return true;

    case SYS_read: case SYS_pread64: case SYS_getdents64:
      visit(buffer(second, third));
      return true;
    // Common calls are spelled out, since a register that they do not use may point to a huge block.
    case SYS_poll: case SYS_ppoll: case SYS_pipe2: case SYS_getrandom:
      return flat({first, number == SYS_ppoll ? third : 0});
    case SYS_epoll_wait: case SYS_epoll_pwait: case SYS_fstat: case SYS_clock_gettime:
    case SYS_nanosleep: case SYS_getrusage:
      return flat({second});
    case SYS_newfstatat: case SYS_fcntl: case SYS_sendfile:
      return flat({third});
    case SYS_clock_nanosleep:
      return flat({fourth});
    case SYS_accept: case SYS_accept4: case SYS_getsockname: case SYS_getpeername:
      return flat({second, third});
    case SYS_recvfrom:
      visit(buffer(second, third));
      return flat({fifth, sixth});
    case SYS_readv: case SYS_preadv: case SYS_preadv2:
      return visit_vector(second, third, visit);
    case SYS_recvmsg:
      visit(buffer(second, sizeof(msghdr)));
      return for_each_item<msghdr>(second, 1, [&](const msghdr& message) {
        return visit_message(message, visit);
      });
    case SYS_recvmmsg:
      return flat({second, fifth}) && for_each_item<mmsghdr>(second, third, [&](const mmsghdr& one) {
        return visit_message(one.msg_hdr, visit);
      });
    case SYS_futex: {
      // Even to look up a shared futex, the kernel wants the page writable.
      const Address operation = second & ~FUTEX_CLOCK_REALTIME & 0xffff;
      if (operation == FUTEX_WAIT_PRIVATE || operation == FUTEX_WAIT_BITSET_PRIVATE ||
          operation == FUTEX_WAKE_PRIVATE) {
        return true;
      }
      visit(buffer(first, sizeof(int)));
      visit(buffer(fifth, sizeof(int)));
      return true;
    }
    case SYS_ioctl:
      return is_flat_ioctl(second) && flat({third});
    case SYS_setsockopt: case SYS_getsockopt:
      return is_flat_socket_option(static_cast<int>(second), static_cast<int>(third)) &&
             (number == SYS_setsockopt || flat({fourth, fifth}));
    case SYS_prlimit64:
      return third == 0 && flat({fourth});

    case SYS_mmap:
      // A polled io_uring ring needs no further call once its requests are mapped.
      return sixth != IORING_OFF_SQES && outside_heap(first, second);
    case SYS_munmap: case SYS_mprotect: case SYS_pkey_mprotect: case SYS_madvise:
    case SYS_mlock: case SYS_mlock2: case SYS_munlock:
      return outside_heap(first, second);
    case SYS_mremap:
      return outside_heap(first, second) && ((fourth & MREMAP_FIXED) == 0 || outside_heap(fifth, third));

    // These follow pointers in memory, write after they return, or change what the barrier needs.
    case SYS_clone: case SYS_fork: case SYS_vfork: case SYS_execve: case SYS_execveat: case SYS_exit:
    case SYS_sigaltstack: case SYS_rt_sigaction: case SYS_prctl: case SYS_arch_prctl:
    case SYS_seccomp: case SYS_ptrace: case SYS_bpf: case SYS_keyctl: case SYS_rseq:
    case SYS_set_tid_address: case SYS_set_robust_list: case SYS_process_vm_readv:
    case SYS_process_vm_writev: case SYS_vmsplice: case SYS_io_setup: case SYS_io_submit:
    case SYS_io_getevents: case SYS_io_pgetevents: case SYS_io_cancel: case SYS_mlockall:
    case SYS_shmat: case SYS_unshare: case SYS_setns: case SYS_userfaultfd: case SYS_quotactl:
    case SYS_setrlimit: case SYS_io_uring_setup: case SYS_io_uring_enter:
    case SYS_io_uring_register: case SYS_clone3: case SYS_process_madvise:
      return false;

    default:
      // The rest write only through their arguments.
      return is_familiar(number) && flat({first, second, third, fourth, fifth, sixth});
  }
  // clang-format on
}

}  // namespace gleaner::barrier
