// The program's descriptors, as /proc shows them. Only the collector uses it.
#pragma once

#include <optional>

#include "lib/os/file.h"

namespace gleaner::roots {

// False if they could not be listed. The listing is empty once the main thread has exited.
bool for_each_open_file(FunctionRef<void(int)> visit);

enum class FileKind { kRing, kEpoll, kPath, kOther };
FileKind kind_of_file(int file);

// Its fdinfo.
os::OpenFile facts_of(int file);
// Since Linux 5.14.
std::optional<std::uint64_t> inode_of_file(int file);

}  // namespace gleaner::roots
