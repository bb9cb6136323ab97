#include "scanner/parking/spill_file.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "lib/heap/blank_pages.h"
#include "lib/os/clock.h"
#include "lib/os/log.h"
#include "lib/os/page_scan.h"

namespace gleaner::parking {
namespace {

std::size_t offset_of(Address address) { return address - heap::bounds.start; }

// Blocks are counted in f_frsize. Over FUSE and virtiofs, f_bsize may be hundreds of times that.
std::size_t room_on(const struct statfs& disk) { return disk.f_bavail * disk.f_frsize; }

std::size_t limit_on(const struct statfs& disk, const Config& config, std::size_t written) {
  return config.spill_limit.value_or((room_on(disk) + written) / 2);
}

os::File create_unlinked(os::File directory) {
  if (!directory.is_open()) return directory;
  const os::File file = os::File::open(".", O_TMPFILE | O_RDWR | O_EXCL, directory);
  // The second is how a kernel before 3.11 says it.
  if (file.number() != -EOPNOTSUPP && file.number() != -EISDIR) return file;
  Text path;
  path << ".gleaner-" << static_cast<std::uint64_t>(os::thread_id()) << '-'
       << static_cast<std::uint64_t>(os::now());
  const os::File named = os::File::open(path.c_str(), O_CREAT | O_RDWR | O_EXCL, directory);
  if (named.is_open()) os::call(SYS_unlinkat, directory.number(), path.c_str(), 0);
  return named;
}

}  // namespace

bool SpillFile::refuse(std::string_view why) {
  if (!std::exchange(warned_, true)) {
    os::warn(Text() << "leaks stay in memory: cannot park them in " << Untrusted{directory_name_}
                    << " (" << why << "); point GLEANER_SPILL_DIR at a disk with room, raise "
                    << "GLEANER_SPILL_LIMIT, or see GLEANER_MODE=reclaim");
  }
  return false;
}

bool SpillFile::open(const Config& config) {
  if (!directory_.is_open()) begin_afresh(config);  // It may have been made since.
  const os::File next = create_unlinked(directory_);
  if (!next.is_open()) return refuse(os::describe_error(next.number()).view());
  // The kernel frees the old file once nobody maps it.
  std::exchange(file_, next).close();
  size_ = 0;
  mapped_.clear();
  tried_.clear();
  return true;
}

std::size_t SpillFile::limit(const Config& config) const {
  struct statfs disk {};
  if (hopeless_ || os::call(SYS_fstatfs, directory_.number(), &disk) != 0) return 0;
  return std::min(limit_on(disk, config, written_), room_on(disk) + written_);
}

bool SpillFile::prepare(const Config& config, std::size_t bytes, Address end, bool reused) {
  if (hopeless_ || ((!file_.is_open() || reused) && !open(config))) return false;

  struct statfs disk {};
  if (const long error = os::call(SYS_fstatfs, file_.number(), &disk); error != 0) {
    return refuse(os::describe_error(error).view());
  }
  hopeless_ = disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC;
  if (hopeless_) return refuse("it is memory, not a disk");
  if (written_ + bytes > limit_on(disk, config, written_)) {
    return refuse("the limit on disk use is reached");
  }
  if (offset_of(end) > size_) {
    if (const long error = os::call(SYS_ftruncate, file_.number(), offset_of(end)); error != 0) {
      return refuse(os::describe_error(error).view());
    }
    size_ = offset_of(end);
  }
  return mapped_.cover(end);
}

// Pages of zeros are left as holes, unless an attempt that came to nothing has filled them.
bool SpillFile::write(Range pages, const char* copy) {
  const bool filled = tried_.overlaps(pages);
  if (!tried_.add(pages)) return false;
  long error = 0;
  {
    RangeJoiner write_run([&](Range run) {
      if (error != 0) return;
      error =
          file_.write_all_at(offset_of(run.start), copy + (run.start - pages.start), run.size());
      if (error == 0 && !filled) written_ += run.size();
      last_written_ = offset_of(run.start);
    });
    for_each_piece(pages, kPageSize, [&](Range page) {
      const Range copied = Range::sized(address_of(copy) + (page.start - pages.start), kPageSize);
      if (filled || !heap::is_zeros(copied)) write_run(page);
    });
  }
  return error == 0 || refuse(os::describe_error(error).view());
}

// Under an overlay, only this shows that the file system below is memory.
bool SpillFile::holds_pages_in_memory() {
  const long view =
      os::call(SYS_mmap, 0, kPageSize, PROT_NONE, MAP_PRIVATE, file_.number(), *last_written_);
  if (os::failed(view)) return false;
  bool cached = false;
  std::ignore = os::for_each_cached(Range::sized(view, kPageSize), [&](Range) { cached = true; });
  os::call(SYS_munmap, view, kPageSize);
  return cached;
}

// An overlay that is mounted as volatile ignores fdatasync. There an eviction only starts the
// writing, and a later one takes the pages out.
bool SpillFile::lets_pages_go() {
  constexpr Nanos kLongestWait = 128 * kMillisecond;
  for (Nanos wait = kMillisecond; holds_pages_in_memory(); wait *= 2) {
    if (wait > kLongestWait) return false;
    os::sleep_for(wait);
    evict();
  }
  return true;
}

void SpillFile::evict() const {
  if (file_.is_open()) os::call(SYS_fadvise64, file_.number(), 0, 0, POSIX_FADV_DONTNEED);
}

bool SpillFile::flush() {
  if (!last_written_) return true;
  if (const long error = os::call(SYS_fdatasync, file_.number()); error != 0) {
    file_.close();  // What it holds is now unknown.
    return refuse(os::describe_error(error).view());
  }
  evict();
  // A real disk may keep a page for a moment, so one failure proves nothing.
  constexpr int kMostFailures = 3;
  if (failed_evictions_ >= 0) failed_evictions_ = lets_pages_go() ? -1 : failed_evictions_ + 1;
  last_written_.reset();
  hopeless_ = failed_evictions_ >= kMostFailures;
  return !hopeless_ || refuse("it is memory, not a disk");
}

bool SpillFile::map(Range pages) {
  mapped_.add(pages);
  tried_.remove(pages);
  // Without MAP_NORESERVE all that is parked would count against a fork.
  if (os::failed(os::call(SYS_mmap, pages.start, pages.size(), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file_.number(),
                          offset_of(pages.start)))) {
    return false;
  }
  os::advise(pages, MADV_RANDOM);
  os::advise(pages, MADV_DONTDUMP);
  return true;
}

void SpillFile::begin_afresh(const Config& config) {
  directory_name_ = config.spill_dir.view();
  directory_ = os::File::open(config.spill_dir.c_str(), O_PATH | O_DIRECTORY);
  file_ = {};
  last_written_.reset();
}

}  // namespace gleaner::parking
