#include "scanner/roots/open_files.h"

#include <array>

#include "scanner/world/process_files.h"

namespace gleaner::roots {

using world::process_files;

bool for_each_open_file(FunctionRef<void(int)> visit) {
  return os::OpenFile("self/fd", O_RDONLY, process_files.proc).for_each_number(visit);
}

FileKind kind_of_file(int file) {
  std::array<char, 32> start{};  // More than the names below.
  os::call(SYS_readlinkat, process_files.proc.number(),
           (Text() << "self/fd/" << static_cast<std::uint64_t>(file)).c_str(), start.data(),
           start.size() - 1);
  const std::string_view link(start.data());
  if (link == "anon_inode:[io_uring]") return FileKind::kRing;
  if (link == "anon_inode:[eventpoll]") return FileKind::kEpoll;
  return link.starts_with('/') ? FileKind::kPath : FileKind::kOther;
}

os::OpenFile facts_of(int file) {
  return os::OpenFile((Text() << "self/fdinfo/" << static_cast<std::uint64_t>(file)).c_str(),
                      O_RDONLY, process_files.proc);
}

std::optional<std::uint64_t> inode_of_file(int file) { return facts_of(file).number_after("ino:"); }

}  // namespace gleaner::roots
