// The collector's view of its own process, through /proc. Only the collector uses it.
#pragma once

#include "lib/os/file.h"

namespace gleaner::world {

// Opened once and kept, since a daemon may lose sight of /proc or the right to open these.
// They go through the thread's own folder, because /proc/self shows no memory once the main thread
// has exited.
struct ProcessFiles {
  os::File proc;
  os::File tasks;
  os::File maps;
  os::File pagemap;  // These two are closed to a process that has changed its user.
  os::File memory;
  int process = 0;
  int collector = 0;

  // Opens whichever are not yet open. False if the essential ones are missing.
  bool open() {
    process = os::process_id();
    collector = os::thread_id();
    const auto keep = [](os::File& file, const char* path, os::File directory) {
      if (!file.is_open()) file = os::File::open(path, O_RDONLY, directory);
      return file.is_open();
    };
    if (!keep(proc, "/proc", os::File(AT_FDCWD))) return false;
    const auto keep_own = [&](os::File& file, const char* name) {
      if (!file.is_open()) file = os::File::open_own(name, proc);
      return file.is_open();
    };
    keep_own(pagemap, "pagemap");
    keep_own(memory, "mem");
    if (keep(tasks, "self/task", proc) && keep_own(maps, "maps")) return true;
    proc.close();  // It is only an empty directory, and may yet be mounted on.
    return false;
  }

  [[nodiscard]] os::OpenFile of_thread(int thread, std::string_view name) const {
    return os::OpenFile((Text() << static_cast<std::uint64_t>(thread) << '/' << name).c_str(),
                        O_RDONLY, tasks);
  }

  void close() {
    for (os::File* file : {&proc, &tasks, &maps, &pagemap, &memory}) file->close();
    *this = {};
  }
};

inline constinit ProcessFiles process_files;

}  // namespace gleaner::world
