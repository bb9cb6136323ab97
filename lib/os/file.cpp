#include "lib/os/file.h"

#include <dirent.h>

#include <array>
#include <cstring>

#include "lib/base/fields.h"

namespace gleaner::os {

File File::open_own(std::string_view name, std::optional<File> proc) {
  const File base = proc.value_or(File(AT_FDCWD));
  const std::string_view top = proc ? "" : "/proc/";
  const File file = open((Text() << top << "thread-self/" << name).c_str(), O_RDONLY, base);
  if (file.number() != -ENOENT) return file;
  // Before Linux 3.17. It comes second since the id is wrong in another PID namespace's /proc.
  const OpenFile tasks((Text() << top << "self/task").c_str(), O_RDONLY, base);
  if (!tasks.is_open()) return file;
  return open((Text() << static_cast<std::uint64_t>(thread_id()) << '/' << name).c_str(), O_RDONLY,
              tasks);
}

long File::write_all_at(std::size_t offset, const void* from, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    const long result =
        call(SYS_pwrite64, number_, address_of(from) + done, bytes - done, offset + done);
    if (result <= 0) return result < 0 ? result : -EIO;
    done += result;
  }
  return 0;
}

long File::write_all(std::string_view text) const {
  while (!text.empty()) {
    const long result = call(SYS_write, number_, text.data(), text.size());
    if (result == -EINTR) continue;
    if (result <= 0) return result < 0 ? result : -EIO;
    text.remove_prefix(result);
  }
  return 0;
}

bool File::for_each_line(FunctionRef<void(std::string_view)> visit) const {
  std::array<char, 2 * kPageSize> buffer;
  std::size_t kept = 0;
  bool cut = false;
  for (std::size_t offset = 0;;) {
    const long got = read_at(offset, buffer.data() + kept, buffer.size() - kept);
    if (got < 0) return false;
    if (got == 0) break;
    offset += got;
    std::string_view rest(buffer.data(), kept + got);
    for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; cut = false) {
      if (!cut) visit({rest.data(), end});
      rest.remove_prefix(end + 1);
    }
    if (rest.size() == buffer.size() && !std::exchange(cut, true)) visit(rest);
    kept = cut ? 0 : rest.size();
    std::memmove(buffer.data(), rest.data(), kept);
  }
  if (kept > 0) visit({buffer.data(), kept});
  return true;
}

bool File::for_each_number(FunctionRef<void(int)> visit) const {
  alignas(dirent64) std::array<char, 2 * kPageSize> buffer;
  if (call(SYS_lseek, number_, 0, SEEK_SET) < 0) return false;
  for (;;) {
    const long got = call(SYS_getdents64, number_, buffer.data(), buffer.size());
    if (got <= 0) return got == 0;
    for (long at = 0; at < got;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(&buffer[at]);
      const char* name = entry.d_name;
      if (*name >= '0' && *name <= '9') visit(static_cast<int>(Fields(name).number()));
      at += entry.d_reclen;
    }
  }
}

std::optional<std::uint64_t> File::number_after(std::string_view label, unsigned base) const {
  std::optional<std::uint64_t> found;
  const bool read = for_each_line([&](std::string_view line) {
    if (found || !line.starts_with(label)) return;
    line.remove_prefix(label.size());
    Fields fields(line);
    if (fields.at_number(base)) found = fields.number(base);
  });
  return read ? found : std::nullopt;
}

Text absolute_path(std::string_view path) {
  Text result;
  std::array<char, Text::kCapacity> directory;
  if (!path.empty() && path.front() != '/') {
    const long size = call(SYS_getcwd, directory.data(), directory.size());
    if (size > 0 && size + path.size() < Text::kCapacity) result << directory.data() << '/';
  }
  return result << path;
}

Text with_process_id(std::string_view pattern) {
  Text text;
  for (std::size_t at = 0; (at = pattern.find("%p")) != std::string_view::npos;) {
    text << std::string_view(pattern.data(), at) << static_cast<std::uint64_t>(process_id());
    pattern.remove_prefix(at + 2);
  }
  return text << pattern;
}

Text describe_error(long error) {
  static constexpr std::array<std::pair<int, std::string_view>, 14> kWords{{
      {EPERM, "not permitted"},
      {ENOENT, "no such file or directory"},
      {EIO, "input/output error"},
      {EAGAIN, "resources exhausted"},
      {ENOMEM, "out of memory or mappings"},
      {EACCES, "permission denied"},
      {ENOTDIR, "not a directory"},
      {EISDIR, "is a directory"},
      {EFBIG, "file size limit reached"},
      {ENOSPC, "no space left on the device"},
      {EROFS, "read-only file system"},
      {ENOSYS, "not implemented"},
      {EOPNOTSUPP, "not supported"},
      {EDQUOT, "disk quota exceeded"},
  }};
  for (const auto& [number, words] : kWords) {
    if (number == -error) return Text() << words;
  }
  return Text() << "error " << static_cast<std::uint64_t>(-error);
}

}  // namespace gleaner::os
