// Reads, writes and socket calls. A row only says which way the data goes, and in what shape.
#include <fcntl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "interpose/export.h"
#include "interpose/transfer.h"

using gleaner::interpose::Transfer;
using enum gleaner::interpose::Direction;

extern "C" [[noreturn]] void __chk_fail();

namespace {

size_t checked(size_t size, size_t room) {
  if (size > room) __chk_fail();
  return size;
}

// For calls that keep their own place, and that a signal may cut short. `call(done)` does the rest.
template <typename Call>
ssize_t in_full(int file, size_t size, Call call) {
  size_t done = 0;
  for (gleaner::world::InterruptionWatch watch;;) {
    const ssize_t result = Transfer(file, kOut).once([&] { return call(done); });
    if (result <= 0) return done > 0 ? static_cast<ssize_t>(done) : result;
    done += result;
    if (done >= size || !watch.only_stopped()) return static_cast<ssize_t>(done);
  }
}

}  // namespace

// `part` and `left` are the data that remains.
#define FLAT(name, ...) \
  flat(data, size, [&](auto* part, size_t left) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define VECTOR(name, ...) \
  vector(data, size, [&](const iovec* part, int left) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define MESSAGE(name, ...) \
  message(data, [&](auto* part) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define ONCE(name, ...) once([&] { return GLEANER_NEXT(name)(__VA_ARGS__); })

// clang-format off
GLEANER_EXPORT ssize_t read(int file, void* data, size_t size) { return Transfer(file, kIn).FLAT(read, file, part, left); }
GLEANER_EXPORT ssize_t readv(int file, const iovec* data, int size) { return Transfer(file, kIn).VECTOR(readv, file, part, left); }
GLEANER_EXPORT ssize_t recv(int file, void* data, size_t size, int flags) { return Transfer(file, kIn, flags).FLAT(recv, file, part, left, flags); }
GLEANER_EXPORT ssize_t recvfrom(int file, void* data, size_t size, int flags, sockaddr* peer, socklen_t* length) { return Transfer(file, kIn, flags).FLAT(recvfrom, file, part, left, flags, peer, length); }
GLEANER_EXPORT ssize_t recvmsg(int file, msghdr* data, int flags) { return Transfer(file, kIn, flags).MESSAGE(recvmsg, file, part, flags); }
GLEANER_EXPORT int accept(int file, sockaddr* peer, socklen_t* length) { return Transfer(file, kIn).ONCE(accept, file, peer, length); }
GLEANER_EXPORT int accept4(int file, sockaddr* peer, socklen_t* length, int flags) { return Transfer(file, kIn).ONCE(accept4, file, peer, length, flags); }

GLEANER_EXPORT ssize_t write(int file, const void* data, size_t size) { return Transfer(file, kOut).FLAT(write, file, part, left); }
GLEANER_EXPORT ssize_t writev(int file, const iovec* data, int size) { return Transfer(file, kOut).VECTOR(writev, file, part, left); }
GLEANER_EXPORT ssize_t send(int file, const void* data, size_t size, int flags) { return Transfer(file, kOut, flags).FLAT(send, file, part, left, flags); }
GLEANER_EXPORT ssize_t sendto(int file, const void* data, size_t size, int flags, const sockaddr* peer, socklen_t length) { return Transfer(file, kOut, flags).FLAT(sendto, file, part, left, flags, peer, length); }
GLEANER_EXPORT ssize_t sendmsg(int file, const msghdr* data, int flags) { return Transfer(file, kOut, flags).MESSAGE(sendmsg, file, part, flags); }
GLEANER_EXPORT int sendmmsg(int file, mmsghdr* data, unsigned count, int flags) { return Transfer(file, kOut, flags).ONCE(sendmmsg, file, data, count, flags); }
GLEANER_EXPORT int connect(int file, const sockaddr* peer, socklen_t length) { return Transfer(file, kConnect).ONCE(connect, file, peer, length); }

GLEANER_EXPORT ssize_t sendfile(int to, int from, off_t* offset, size_t size) noexcept { return in_full(to, size, [&](size_t done) { return GLEANER_NEXT(sendfile)(to, from, offset, size - done); }); }
GLEANER_EXPORT ssize_t sendfile64(int to, int from, off64_t* offset, size_t size) noexcept { return sendfile(to, from, offset, size); }
GLEANER_EXPORT ssize_t getrandom(void* data, size_t size, unsigned flags) { return in_full(-1, size, [&](size_t done) { return GLEANER_NEXT(getrandom)(static_cast<char*>(data) + done, size - done, flags); }); }

GLEANER_EXPORT ssize_t __read_chk(int file, void* data, size_t size, size_t room) { return read(file, data, checked(size, room)); }
GLEANER_EXPORT ssize_t __recv_chk(int file, void* data, size_t size, size_t room, int flags) { return recv(file, data, checked(size, room), flags); }
GLEANER_EXPORT ssize_t __recvfrom_chk(int file, void* data, size_t size, size_t room, int flags, sockaddr* peer, socklen_t* length) { return recvfrom(file, data, checked(size, room), flags, peer, length); }
// clang-format on

// Interrupted after its first message, it returns early and saves the error for the next call.
GLEANER_EXPORT int recvmmsg(int file, mmsghdr* data, unsigned count, int flags, timespec* timeout) {
  unsigned done = 0;
  for (gleaner::world::InterruptionWatch watch;;) {
    const int result =
        Transfer(file, kIn, flags).ONCE(recvmmsg, file, data + done, count - done, flags, timeout);
    if (result <= 0) return done > 0 ? static_cast<int>(done) : result;
    done += result;
    const bool waits_for_all = (flags & (MSG_WAITFORONE | MSG_DONTWAIT)) == 0 &&
                               (timeout == nullptr || gleaner::os::to_nanos(*timeout) > 0);
    if (done >= count || !waits_for_all || !watch.only_stopped()) return static_cast<int>(done);
    int saved_error = 0;
    socklen_t size = sizeof saved_error;
    gleaner::os::call(SYS_getsockopt, file, SOL_SOCKET, SO_ERROR, &saved_error, &size);
  }
}
