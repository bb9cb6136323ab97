#include "scanner/leaks/report_file.h"

#include <sys/resource.h>

#include <climits>
#include <utility>

#include "lib/os/log.h"
#include "lib/sampling/modules.h"

namespace gleaner::leaks {
namespace {

constexpr long kNotAPlainFile = -EBADFD;
constexpr int kAsFolder = O_PATH | O_DIRECTORY;

// The id of the first process with this pattern is left in a limit that the kernel has long
// ignored. That passes through fork and exec, and outlives the first process. A change to the
// environment would too, but would crash programs that write their title over it.
int find_first_process(std::string_view pattern) {
  std::uint64_t hash = 0;
  for (const char letter : pattern) hash = sampling::mix(hash, static_cast<unsigned char>(letter));
  const rlim_t mark = rlim_t{0x67} << 24 | (hash & 0xffffff);
  const int self = os::process_id();
  rlimit limit{};
  if (os::call(SYS_prlimit64, 0, RLIMIT_LOCKS, nullptr, &limit) != 0) return self;
  if (limit.rlim_cur >> 32 == mark) return static_cast<int>(limit.rlim_cur & INT_MAX);
  // A small value is somebody's setting, or the mark of a hostile filter.
  if (self > 0 && limit.rlim_cur >> 32 != 0) {
    limit.rlim_cur = mark << 32 | self;
    os::call(SYS_prlimit64, 0, RLIMIT_LOCKS, &limit, nullptr);
  }
  return self;
}

// Returns the size or a negated error. Writing past the limit would bring the program a signal.
long fill(os::File file, ReportFile::Content content) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  os::call(SYS_prlimit64, 0, RLIMIT_FSIZE, nullptr, &limit);
  std::size_t size = 0;
  long error = 0;
  content([&](std::string_view piece) {
    if (error == 0 && size + piece.size() > limit.rlim_cur) error = -EFBIG;
    if (error == 0) error = file.write_all_at(size, piece.data(), piece.size());
    size += piece.size();
  });
  return error != 0 ? error : static_cast<long>(size);
}

long overwrite(os::File file, ReportFile::Content content) {
  const long size = fill(file, content);
  return size < 0 ? size : os::call(SYS_ftruncate, file.number(), size);
}

}  // namespace

void ReportFile::choose(std::string_view pattern) {
  has_id_ = pattern.find("%p") != std::string_view::npos;
  if (!has_id_) first_process_ = find_first_process(pattern);
  const Text path = os::absolute_path(pattern);
  const std::size_t name_start = path.view().rfind('/') + 1;
  folder_ << std::string_view(path.c_str(), name_start) << '.';
  name_ << path.c_str() + name_start;
}

Text ReportFile::name(bool with_id) const {
  return os::with_process_id((Text(name_) << (with_id ? ".%p" : "")).view());
}

void ReportFile::keep_open() {
  kept_.thread = os::thread_id();
  kept_.folder = os::File::open(os::with_process_id(folder_.view()).c_str(), kAsFolder);
  kept_.file = {};
  // Only one that this process can have made: whatever else has the name is not ours to write into.
  const Text own = name(is_sideline());
  struct stat status {};
  if (os::call(SYS_newfstatat, kept_.folder.number(), own.c_str(), &status, AT_SYMLINK_NOFOLLOW) ==
          0 &&
      S_ISREG(status.st_mode) && status.st_nlink == 1 && status.st_ino == last_written_) {
    kept_.file = os::File::open(own.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK, kept_.folder);
  }
}

long ReportFile::replace_in(os::File folder, const Text& name, Content content, bool keeps) {
  if (!folder.is_open()) return folder.number();
  if (os::forbidden_calls.has(SYS_renameat)) return -EPERM;
  // Renaming would destroy a device or a link, not write through it.
  struct stat status {};
  if (name.empty() ||
      (os::call(SYS_newfstatat, folder.number(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
       !S_ISREG(status.st_mode))) {
    return name.empty() || S_ISDIR(status.st_mode) ? -EISDIR : kNotAPlainFile;
  }
  const Text draft = os::with_process_id(".gleaner-%p.tmp");
  const auto remove_draft = [&] { os::call(SYS_unlinkat, folder.number(), draft.c_str(), 0); };
  remove_draft();
  os::File file = os::File::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL, folder);
  if (!file.is_open()) return file.number();
  long result = fill(file, content);
  if (result >= 0) {
    result = os::call(SYS_renameat, folder.number(), draft.c_str(), folder.number(), name.c_str());
  }
  if (result < 0) {
    remove_draft();
  } else {
    last_written_ = file.status().st_ino;
    if (keeps) std::swap(file, kept_.file);
  }
  file.close();
  return result;
}

void ReportFile::replace(Content content) {
  const bool keeps = kept_.thread == os::thread_id() && kept_.folder.is_open();
  os::File folder =
      keeps ? kept_.folder : os::File::open(os::with_process_id(folder_.view()).c_str(), kAsFolder);
  const Text own = name(is_sideline());
  const long error = replace_in(folder, own, content, keeps);
  bool written = error == 0;
  // After a change of user, the folder or the earlier report may be out of bounds.
  if ((error == -EACCES || error == -EPERM) && keeps && kept_.file.is_open()) {
    written = overwrite(kept_.file, content) == 0;
  } else if (error == -EPERM && last_written_ != 0) {
    written = replace_in(folder, name(true), content, false) == 0;
  }
  if (!keeps) folder.close();
  if (written || std::exchange(warned_, true)) return;
  std::string_view where = folder_.view();
  where.remove_suffix(1);
  os::warn(
      Text() << "GLEANER_REPORT: cannot write " << Untrusted{os::with_process_id(where).view()}
             << Untrusted{own.view()} << " ("
             << (error == kNotAPlainFile ? "not a regular file" : os::describe_error(error).view())
             << ")");
}

}  // namespace gleaner::leaks
