#include "tools/doctor/trial.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "tools/common/live.h"
#include "tools/trace/event.h"

namespace gleaner::tools {
namespace {

constexpr std::string_view kLiveFailure = "live failure: ";

[[gnu::noinline]] void leak_a_mebibyte() {
  for (int count = 0; count < 1024; ++count) {
    void* volatile block = std::malloc(1000);
    if (block != nullptr) std::memset(block, 1, 1000);
  }  // NOLINT(clang-analyzer-unix.Malloc): that is its purpose.
}

[[noreturn]] void become_trial(Settings settings, int output) {
  for (const auto& [name, value] : Settings{{"GLEANER_TRACE", "json"},
                                            {"GLEANER_LOG", "stderr"},
                                            {"GLEANER_REPORT", "off"},
                                            {"GLEANER_STRESS", "0"}}) {
    setenv(name, value, 1);
  }
  for (const auto& [name, value] : settings) setenv(name, value, 1);
  dup2(output, STDERR_FILENO);
  alarm(60);
  execl("/proc/self/exe", "gleaner", kTrialCommand, nullptr);
  std::perror("cannot run gleaner again");
  _exit(1);
}

Trial read_output(std::string_view output) {
  Trial trial;
  std::string other;
  const auto take = [&](const trace::Event& event) {
    if (event.kind == trace::Event::Kind::kWarning) trial.warnings.emplace_back(event.message);
    if (event.kind != trace::Event::Kind::kCycle) return;
    if (!event.cycle.cancelled.empty()) {
      trial.failure = fmt::format("cycles are cancelled: {}", event.cycle.cancelled);
      return;
    }
    trial.barrier = event.cycle.barrier;
    trial.last = trace::without_texts(event.cycle);
    trial.leaked += event.cycle.leaked;
    trial.parked += event.cycle.parked;
  };
  trace::JsonReader reader;
  for_each_line(output, [&](std::string_view line) {
    if (line.starts_with(kLiveFailure)) {
      trial.live_failure = line.substr(kLiveFailure.size());
    } else if (reader.read_line(line, take) != trace::Verdict::kRead && other.empty()) {
      other = line;
    }
  });
  if (trial.leaked > 0) {
    trial.failure.clear();
  } else if (trial.failure.empty()) {
    trial.failure = !trial.warnings.empty() ? trial.warnings.back()
                    : !other.empty()        ? other
                                            : "no leak was found";
  }
  return trial;
}

}  // namespace

std::string Trial::warning_about(std::string_view words) const {
  const auto found = std::ranges::find_if(warnings, [words](const std::string& warning) {
    return warning.find(words) != std::string::npos;
  });
  return found != warnings.end() ? *found : "";
}

Trial run_trial(Settings settings) {
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, there is no status to wait for.
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  const int error = errno;
  if (child < 0) throw system_error("cannot start a trial", error);
  if (child == 0) become_trial(settings, ends[1]);
  close(ends[1]);
  Trial trial = read_output(Descriptor(ends[0]).read_to_end().value_or(""));
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status))
    trial.failure = fmt::format("the trial was killed: {}", strsignal(WTERMSIG(status)));
  return trial;
}

void be_trial() {
  auto* collect = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "gleaner_collect"));
  if (collect == nullptr) throw Error("the library was not loaded");
  // Only several flushes show that a directory is backed by memory.
  for (int round = 0; round < 4; ++round) {
    leak_a_mebibyte();
    collect();
  }
  try {
    fetch_live_report(getpid());
  } catch (const Error& error) {
    fmt::print(stderr, "{}{}\n", kLiveFailure, error.what());
  }
}

}  // namespace gleaner::tools
