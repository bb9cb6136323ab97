// Files, read and written without stdio.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <optional>
#include <string_view>
#include <utility>

#include "lib/base/function_ref.h"
#include "lib/base/text.h"
#include "lib/os/system_call.h"

namespace gleaner::os {

// A descriptor that its holder closes by hand: it belongs to one thread's table, and must outlive
// neither that thread nor a fork. Use OpenFile for one that ends with a scope.
class File {
 public:
  constexpr File() = default;
  constexpr explicit File(long descriptor_or_error) : number_(descriptor_or_error) {}

  static File open(const char* path, int flags = O_RDONLY, File directory = File(AT_FDCWD)) {
    return File(call(SYS_openat, directory.number_, path, flags | O_CLOEXEC | O_NOCTTY, 0600));
  }
  // A file in the calling thread's folder of /proc. `proc` is /proc, if that is open already.
  static File open_own(std::string_view name, std::optional<File> proc = {});
  void close() {
    if (is_open()) call(SYS_close, std::exchange(number_, -EBADF));
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] long number() const { return number_; }

  // All zeros on failure.
  [[nodiscard]] struct stat status() const {
    struct stat status {};
    call(SYS_newfstatat, number_, "", &status, AT_EMPTY_PATH);
    return status;
  }

  [[nodiscard]] long read_at(std::size_t offset, void* into, std::size_t bytes) const {
    return call(SYS_pread64, number_, into, bytes, offset);
  }
  // Returns 0 or a negated error.
  [[nodiscard]] long write_all_at(std::size_t offset, const void* from, std::size_t bytes) const;
  [[nodiscard]] long write_all(std::string_view text) const;

  // From the start of the file, without the newlines. Lines are cut at a few thousand bytes.
  [[nodiscard]] bool for_each_line(FunctionRef<void(std::string_view)> visit) const;
  // The entries of a directory whose names are numbers.
  [[nodiscard]] bool for_each_number(FunctionRef<void(int)> visit) const;
  // The number that follows `label` at the start of a line.
  [[nodiscard]] std::optional<std::uint64_t> number_after(std::string_view label,
                                                          unsigned base = 10) const;

 private:
  long number_ = -EBADF;
};

class OpenFile : public File {
 public:
  explicit OpenFile(const char* path, int flags = O_RDONLY, File directory = File(AT_FDCWD))
      : File(open(path, flags, directory)) {}
  explicit OpenFile(File file) : File(file) {}
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close(); }
};

// A relative path is taken from the present directory, which a daemon will soon leave.
Text absolute_path(std::string_view path);

// Replaces each `%p`.
Text with_process_id(std::string_view pattern);

// A few words for a negated error number.
Text describe_error(long error);

}  // namespace gleaner::os
