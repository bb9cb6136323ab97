#include "tools/common/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <memory>

#include "lib/base/fields.h"
#include "lib/base/units.h"

namespace gleaner::tools {
namespace {

Task open_task(int id) {
  Descriptor directory(open(fmt::format("/proc/{}", id).c_str(), O_RDONLY | O_CLOEXEC));
  if (directory) return Task(std::move(directory));
  if (id <= 0 || (kill(id, 0) != 0 && errno == ESRCH)) {
    throw Error(fmt::format("there is no process {}", id));
  }
  throw Error(
      fmt::format("process {} is not shown in /proc: it belongs to another user, or /proc "
                  "is not mounted",
                  id));
}

int process_of_thread(int id) {
  const std::vector<std::uint64_t> group = open_task(id).status_numbers("Tgid:");
  return group.empty() ? id : static_cast<int>(group.front());
}

}  // namespace

Descriptor Task::open(const char* file) const {
  return Descriptor(openat(directory_.number(), file, O_RDONLY | O_CLOEXEC));
}

std::optional<std::string> Task::read(const char* file) const { return open(file).read_to_end(); }

std::vector<std::uint64_t> Task::status_numbers(std::string_view label) const {
  std::vector<std::uint64_t> numbers;
  for_each_line(read("status").value_or(""), [&](std::string_view line) {
    if (!line.starts_with(label)) return;
    for (Fields fields(line.substr(label.size())); fields.at_number();) {
      numbers.push_back(fields.number());
    }
  });
  return numbers;
}

std::string Task::name() const {
  std::string name = read("comm").value_or("");
  if (name.ends_with('\n')) name.pop_back();
  return name;
}

Process::Process(int id) : id_(process_of_thread(id)), main_thread_(open_task(id_)) {
  name_ = main_thread_.name();
}

std::string Process::title() const { return fmt::format("process {} ({})", id_, name_); }

template <typename Test>
std::optional<Task> Process::find_thread(Test test) const {
  const Descriptor tasks = main_thread_.open("task");
  const int copy = fcntl(tasks.number(), F_DUPFD_CLOEXEC, 0);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(copy >= 0 ? fdopendir(copy) : nullptr,
                                                    closedir);
  if (!listing) throw ProcessEnded(title());
  while (const dirent* entry = readdir(listing.get())) {
    if (entry->d_name[0] == '.') continue;
    Task task(Descriptor(openat(tasks.number(), entry->d_name, O_RDONLY | O_CLOEXEC)));
    if (test(task)) return task;
  }
  return std::nullopt;
}

Task Process::any_thread() const {
  std::optional<Task> found =
      find_thread([](const Task& task) { return !task.status_numbers("VmRSS:").empty(); });
  if (found) return std::move(*found);
  if (main_thread_.status_numbers("Kthread:") == std::vector<std::uint64_t>{1}) {
    throw Error(title() + " is a thread of the kernel");
  }
  throw ProcessEnded(title());
}

std::optional<Task> Process::thread_named(std::string_view name) const {
  return find_thread([name](const Task& task) { return task.name() == name; });
}

std::uint64_t Process::resident_bytes() const {
  const std::vector<std::uint64_t> size = any_thread().status_numbers("VmRSS:");
  if (size.empty()) throw ProcessEnded(title());
  return size.front() * kKiB;
}

Error Process::out_of_reach() const {
  const std::vector<std::uint64_t> users = any_thread().status_numbers("Uid:");
  const auto other = std::ranges::find_if(users, [](auto user) { return user != geteuid(); });
  if (geteuid() == 0) {
    return Error(title() +
                 " is closed even to this root user, who may lack CAP_SYS_PTRACE or "
                 "CAP_SYS_ADMIN; try it from the process's own container, or from the host");
  }
  if (other == users.end()) {
    return Error(title() +
                 " is closed to its own user, as after a change of user or of namespace; "
                 "try it as root");
  }
  const passwd* owner = getpwuid(*other);
  return Error(fmt::format("{} belongs to another user, {}; try it as that user or as root",
                           title(), owner != nullptr ? owner->pw_name : std::to_string(*other)));
}

}  // namespace gleaner::tools
