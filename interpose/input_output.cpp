// Reads, writes and socket calls. A row only says which way the data goes, and in what shape.
#include <fcntl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "interpose/export.h"
#include "interpose/transfer.h"

using gleaner::interpose::Transfer;
using enum gleaner::interpose::Direction;

namespace {

// The offset with which preadv2 and pwritev2 work on pipes and sockets.
constexpr off_t kAsStream = -1;

}  // namespace

// `part` and `left` are the data that remains, and `how` is the flags for it.
#define FLAT(name, ...)                                                     \
  flat(data, size, [&](auto* part, size_t left, [[maybe_unused]] int how) { \
    return GLEANER_NEXT(name)(__VA_ARGS__);                                 \
  })
#define VECTOR(name, ...) \
  vector(data, size, [&](const iovec* part, int left) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define MESSAGE(name, ...) \
  message(data, [&](auto* part, int how) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define IN_FULL(name, ...) \
  in_full(size, [&](size_t done) { return GLEANER_NEXT(name)(__VA_ARGS__); })
#define ONCE(name, ...) once([&] { return GLEANER_NEXT(name)(__VA_ARGS__); })

// clang-format off
GLEANER_EXPORT ssize_t read(int file, void* data, size_t size) { return Transfer(file, kIn).FLAT(read, file, part, left); }
GLEANER_EXPORT ssize_t readv(int file, const iovec* data, int size) { return Transfer(file, kIn).VECTOR(readv, file, part, left); }
GLEANER_EXPORT ssize_t recv(int file, void* data, size_t size, int flags) { return Transfer(file, kIn, flags).FLAT(recv, file, part, left, how); }
GLEANER_EXPORT ssize_t recvfrom(int file, void* data, size_t size, int flags, sockaddr* peer, socklen_t* length) { return Transfer(file, kIn, flags).FLAT(recvfrom, file, part, left, how, peer, length); }
GLEANER_EXPORT ssize_t recvmsg(int file, msghdr* data, int flags) { return Transfer(file, kIn, flags).MESSAGE(recvmsg, file, part, how); }
GLEANER_EXPORT ssize_t preadv2(int file, const iovec* data, int size, off_t at, int flags) { return at != kAsStream ? GLEANER_NEXT(preadv2)(file, data, size, at, flags) : Transfer(file, kIn).VECTOR(preadv2, file, part, left, at, flags); }
GLEANER_EXPORT int recvmmsg(int file, mmsghdr* data, unsigned count, int flags, timespec* timeout) { return Transfer(file, kIn, flags).receive_batch(data, count, timeout, [&](mmsghdr* part, unsigned left) { return long{GLEANER_NEXT(recvmmsg)(file, part, left, flags, timeout)}; }); }
GLEANER_EXPORT int accept(int file, sockaddr* peer, socklen_t* length) { return Transfer(file, kIn).ONCE(accept, file, peer, length); }
GLEANER_EXPORT int accept4(int file, sockaddr* peer, socklen_t* length, int flags) { return Transfer(file, kIn).ONCE(accept4, file, peer, length, flags); }

GLEANER_EXPORT ssize_t write(int file, const void* data, size_t size) { return Transfer(file, kOut).FLAT(write, file, part, left); }
GLEANER_EXPORT ssize_t writev(int file, const iovec* data, int size) { return Transfer(file, kOut).VECTOR(writev, file, part, left); }
GLEANER_EXPORT ssize_t send(int file, const void* data, size_t size, int flags) { return Transfer(file, kOut, flags).FLAT(send, file, part, left, how); }
GLEANER_EXPORT ssize_t sendto(int file, const void* data, size_t size, int flags, const sockaddr* peer, socklen_t length) { return Transfer(file, kOut, flags).FLAT(sendto, file, part, left, how, peer, length); }
GLEANER_EXPORT ssize_t sendmsg(int file, const msghdr* data, int flags) { return Transfer(file, kOut, flags).MESSAGE(sendmsg, file, part, how); }
GLEANER_EXPORT ssize_t pwritev2(int file, const iovec* data, int size, off_t at, int flags) { return at != kAsStream ? GLEANER_NEXT(pwritev2)(file, data, size, at, flags) : Transfer(file, kOut).VECTOR(pwritev2, file, part, left, at, flags); }
GLEANER_EXPORT int sendmmsg(int file, mmsghdr* data, unsigned count, int flags) { return Transfer(file, kOut, flags).send_batch(data, count, [&](mmsghdr* part, unsigned left) { return long{GLEANER_NEXT(sendmmsg)(file, part, left, flags)}; }); }
GLEANER_EXPORT int connect(int file, const sockaddr* peer, socklen_t length) { return Transfer(file, kConnect).ONCE(connect, file, peer, length); }

GLEANER_EXPORT ssize_t splice(int from, off64_t* from_at, int to, off64_t* to_at, size_t size, unsigned flags) { return Transfer(from, kIn).once_into(to, [&] { return GLEANER_NEXT(splice)(from, from_at, to, to_at, size, flags); }); }
GLEANER_EXPORT ssize_t sendfile(int to, int from, off_t* at, size_t size) noexcept { return Transfer(to, kOut).IN_FULL(sendfile, to, from, at, size - done); }
GLEANER_EXPORT ssize_t copy_file_range(int from, off64_t* from_at, int to, off64_t* to_at, size_t size, unsigned flags) { return Transfer(to, kOut).IN_FULL(copy_file_range, from, from_at, to, to_at, size - done, flags); }
GLEANER_EXPORT ssize_t getrandom(void* data, size_t size, unsigned flags) { return Transfer(-1, kIn).IN_FULL(getrandom, static_cast<char*>(data) + done, size - done, flags); }

// Other names for the same calls. None leads to the usual name: a program or a preload that
// defines that one reaches libc through these.
GLEANER_EXPORT ssize_t sendfile64(int to, int from, off64_t* at, size_t size) noexcept { return Transfer(to, kOut).IN_FULL(sendfile64, to, from, at, size - done); }
GLEANER_EXPORT ssize_t preadv64v2(int file, const iovec* data, int size, off64_t at, int flags) { return at != kAsStream ? GLEANER_NEXT(preadv64v2)(file, data, size, at, flags) : Transfer(file, kIn).VECTOR(preadv64v2, file, part, left, at, flags); }
GLEANER_EXPORT ssize_t pwritev64v2(int file, const iovec* data, int size, off64_t at, int flags) { return at != kAsStream ? GLEANER_NEXT(pwritev64v2)(file, data, size, at, flags) : Transfer(file, kOut).VECTOR(pwritev64v2, file, part, left, at, flags); }
GLEANER_EXPORT ssize_t __read(int file, void* data, size_t size) { return Transfer(file, kIn).FLAT(__read, file, part, left); }
GLEANER_EXPORT ssize_t __write(int file, const void* data, size_t size) { return Transfer(file, kOut).FLAT(__write, file, part, left); }
GLEANER_EXPORT ssize_t __send(int file, const void* data, size_t size, int flags) { return Transfer(file, kOut, flags).FLAT(__send, file, part, left, how); }
GLEANER_EXPORT int __connect(int file, const sockaddr* peer, socklen_t length) { return Transfer(file, kConnect).ONCE(__connect, file, peer, length); }
GLEANER_EXPORT ssize_t __read_chk(int file, void* data, size_t size, size_t room) { return Transfer(file, kIn).FLAT(__read_chk, file, part, left, room); }
GLEANER_EXPORT ssize_t __recv_chk(int file, void* data, size_t size, size_t room, int flags) { return Transfer(file, kIn, flags).FLAT(__recv_chk, file, part, left, room, how); }
GLEANER_EXPORT ssize_t __recvfrom_chk(int file, void* data, size_t size, size_t room, int flags, sockaddr* peer, socklen_t* length) { return Transfer(file, kIn, flags).FLAT(__recvfrom_chk, file, part, left, room, how, peer, length); }
// clang-format on
