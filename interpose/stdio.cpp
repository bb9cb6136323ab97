// stdio reads and writes by calls inside glibc, which no wrapper sees. On a socket with a timeout a
// stop would fail them with EINTR, so once a program sets one we step into stdio's function table.
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "interpose/export.h"
#include "interpose/transfer.h"

extern "C" {
ssize_t _IO_file_read(FILE*, void*, ssize_t);
ssize_t _IO_file_write(FILE*, const void*, ssize_t);
}

namespace gleaner::interpose {
namespace {

ssize_t read_for_stream(FILE* stream, void* data, ssize_t size) {
  return Transfer(stream->_fileno, Direction::kIn).once([&] {
    return GLEANER_NEXT(_IO_file_read)(stream, data, size);
  });
}

// glibc's goes on until all is written or a call fails, and then marks the stream. If a stop was
// the cause, we go on in the same way with our own write. Only sockets get that far, and they have
// no offset to keep.
ssize_t write_for_stream(FILE* stream, const void* data, ssize_t size) {
  const int error_before = stream->_flags & _IO_ERR_SEEN;
  const int saved_errno = errno;
  world::InterruptionWatch watch;
  ssize_t done = GLEANER_NEXT(_IO_file_write)(stream, data, size);
  if (done == size || errno != EINTR || !watch.explains_interruption()) return done;
  errno = saved_errno;
  while (done < size) {
    const ssize_t more = write(stream->_fileno, static_cast<const char*>(data) + done, size - done);
    if (more < 0) return done;
    done += more;
  }
  stream->_flags = (stream->_flags & ~_IO_ERR_SEEN) | error_before;
  return done;
}

void step_into_stdio() {
  static constinit std::atomic<bool> done{false};
  if (done) return;
  replace_in_libc_table("_IO_file_jumps", "_IO_file_read",
                        reinterpret_cast<Address>(read_for_stream));
  replace_in_libc_table("_IO_file_jumps", "_IO_file_write",
                        reinterpret_cast<Address>(write_for_stream));
  done = true;
}

}  // namespace
}  // namespace gleaner::interpose

GLEANER_EXPORT int setsockopt(int file, int level, int name, const void* value,
                              socklen_t size) noexcept {
  if (level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO))
    gleaner::interpose::step_into_stdio();
  return GLEANER_NEXT(setsockopt)(file, level, name, value, size);
}
