#include "interpose/stdio.h"

#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "interpose/export.h"
#include "interpose/transfer.h"
#include "lib/os/file.h"

extern "C" {
ssize_t _IO_file_read(FILE*, void*, ssize_t);
ssize_t _IO_file_write(FILE*, const void*, ssize_t);
}

namespace gleaner::interpose {
namespace {

ssize_t read_for_stream(FILE* stream, void* data, ssize_t size) {
  const ssize_t result = Transfer(stream->_fileno, Direction::kIn).once([&] {
    return GLEANER_NEXT(_IO_file_read)(stream, data, size);
  });
  if (result > 0 && roots::tracks_transit()) roots::note_arrival(data, result);
  return result;
}

// glibc's goes on until all is written or a call fails, and then marks the stream. If a stop was
// the cause, we go on in the same way with our own write. Only sockets get that far, and they have
// no offset to keep.
ssize_t write_for_stream(FILE* stream, const void* data, ssize_t size) {
  const int error_before = stream->_flags & _IO_ERR_SEEN;
  const int saved_errno = errno;
  world::InterruptionWatch watch;
  ssize_t done = GLEANER_NEXT(_IO_file_write)(stream, data, size);
  if (done > 0 && roots::tracks_transit()) roots::hold_in_transit(data, done);
  // glibc 2.17 and 2.18 return -1 however much has gone, and then we cannot go on.
  if (done == size || done < 0 || errno != EINTR || !watch.explains_interruption()) return done;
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
  for (const char* table : {"_IO_file_jumps", "_IO_wfile_jumps"}) {
    replace_in_libc_table(table, "_IO_file_read", reinterpret_cast<Address>(read_for_stream));
    replace_in_libc_table(table, "_IO_file_write", reinterpret_cast<Address>(write_for_stream));
  }
  done = true;
}

}  // namespace

void note_socket_option(int level, int name) {
  if (level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO)) step_into_stdio();
}

}  // namespace gleaner::interpose

using namespace gleaner;

GLEANER_EXPORT int setsockopt(int file, int level, int name, const void* value,
                              socklen_t size) noexcept {
  interpose::note_socket_option(level, name);
  return GLEANER_NEXT(setsockopt)(file, level, name, value, size);
}

// Another process may have given a socket its timeout.
GLEANER_EXPORT FILE* fdopen(int file, const char* mode) noexcept {
  const mode_t kind = os::File(file).status().st_mode;
  if (S_ISSOCK(kind) || (S_ISFIFO(kind) && roots::tracks_transit())) interpose::step_into_stdio();
  return GLEANER_NEXT(fdopen)(file, mode);
}
