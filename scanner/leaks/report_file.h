// The file that GLEANER_REPORT names: whose it is, and how it is replaced. One thread at a time.
#pragma once

#include "lib/base/text.h"
#include "lib/os/file.h"
#include "scanner/leaks/json_writer.h"

namespace gleaner::leaks {

class ReportFile {
 public:
  using Content = FunctionRef<void(Sink)>;

  // At start-up. `pattern` may hold %p.
  void choose(std::string_view pattern);

  // Without %p the path is the first process's. Any that descends from it adds its own id.
  [[nodiscard]] bool is_sideline() const { return !has_id_ && first_process_ != os::process_id(); }

  // For a thread with descriptors of its own. It keeps the folder and the file open, which the
  // process may lose the sight of or the right to. They end with the thread.
  void keep_open();

  [[nodiscard]] bool exists() const { return last_written_ != 0; }

  // Warns of the first failure.
  void replace(Content content);

  // A child does not repeat its parent's warning.
  void after_fork() {
    kept_ = {};
    last_written_ = 0;
  }

 private:
  struct Kept {
    int thread = 0;
    os::File folder;
    os::File file;
  };

  [[nodiscard]] Text name(bool with_id) const;
  long replace_in(os::File folder, const Text& name, Content content, bool keeps);

  Text folder_;  // With %p, like the next.
  Text name_;
  bool has_id_ = false;
  int first_process_ = 0;
  Kept kept_;
  ino_t last_written_ = 0;
  bool warned_ = false;
};

}  // namespace gleaner::leaks
