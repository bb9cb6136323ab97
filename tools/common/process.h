// Another process, as /proc shows it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/common/descriptor.h"
#include "tools/common/error.h"

namespace gleaner::tools {

// Thrown for a process that was there, and is no more.
class ProcessEnded : public Error {
 public:
  explicit ProcessEnded(const std::string& title) : Error(title + " has ended") {}
};

// One thread's directory. Namespaces and users belong to a thread, and a main thread that has
// exited shows no memory.
class Task {
 public:
  explicit Task(Descriptor directory) : directory_(std::move(directory)) {}

  [[nodiscard]] Descriptor open(const char* file) const;
  [[nodiscard]] std::optional<std::string> read(const char* file) const;
  // Those on the line of `status` that starts with `label`, such as "Uid:".
  [[nodiscard]] std::vector<std::uint64_t> status_numbers(std::string_view label) const;
  [[nodiscard]] std::string name() const;

 private:
  Descriptor directory_;
};

// It stays the same process even if its id is given to another.
class Process {
 public:
  // Takes the id of any of its threads. Throws Error if there is none.
  explicit Process(int id);

  [[nodiscard]] int id() const { return id_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  // `process 412 (redis-server)`.
  [[nodiscard]] std::string title() const;

  // These throw ProcessEnded.
  [[nodiscard]] Task any_thread() const;
  [[nodiscard]] std::optional<Task> thread_named(std::string_view name) const;
  [[nodiscard]] std::uint64_t resident_bytes() const;
  // The error for a process that this user may not look into.
  [[nodiscard]] Error out_of_reach() const;

 private:
  template <typename Test>
  std::optional<Task> find_thread(Test test) const;

  int id_;
  std::string name_;
  Task main_thread_;
};

// Calls `visit` with each line of a file of /proc.
template <typename Visit>
void for_each_line(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    visit(line);
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
}

}  // namespace gleaner::tools
