#include "tools/doctor/doctor.h"

#include <fmt/core.h>
#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "lib/report/trace.h"
#include "lib/report/version.h"
#include "tools/common/error.h"
#include "tools/common/format.h"
#include "tools/doctor/trial.h"
#include "tools/run/environment.h"

namespace gleaner::tools {
namespace {

class Doctor {
 public:
  void examine() {
    utsname system{};
    uname(&system);
    fmt::print("gleaner {} on Linux {}, glibc {}, as user {}\n", kVersion, system.release,
               gnu_get_libc_version(), geteuid());
    check_settings();
    const std::string library = find_library();
    preload_library();
    const Trial parking = run_trial({{"GLEANER_MODE", "park"}});
    if (!parking.failure.empty()) return say(kFault, "collector", library + ": " + parking.failure);
    say(kGood, "collector", library + " loads, and finds leaks");
    check_barrier("uffd", parking);
    check_barrier("mprotect", parking);
    if (parking.barrier == "none") {
      say(kNote, "barrier none", "is the one in use: stops scan the whole heap");
    }
    check_disk(parking);
    check_reports();
    check_writable("report file", config_.report.view(), false);
    check_writable("log file", config_.log.view(), true);
  }

  [[nodiscard]] bool found_fault() const { return found_fault_; }

 private:
  enum Grade { kGood, kNote, kFault };

  void say(Grade grade, std::string_view subject, const std::string& finding) {
    found_fault_ |= grade == kFault;
    fmt::print("{:<6}{:<18}{}\n", std::array{"ok", "note", "FAULT"}[grade], subject,
               terminal_safe(finding));
    std::fflush(stdout);
  }

  void check_settings() {
    static std::vector<std::string> complaints;
    load_config(config_, environ, [](const Text& line) { complaints.emplace_back(line.view()); });
    for (const std::string& complaint : complaints) say(kFault, "settings", complaint);
    if (complaints.empty()) say(kGood, "settings", fmt::format("mode {}", name_of(config_.mode)));
  }

  void check_barrier(const char* name, const Trial& usual) {
    const std::string subject = fmt::format("barrier {}", name);
    if (usual.barrier == name) return say(kGood, subject, "works, and is the one in use");
    const Trial trial = run_trial({{"GLEANER_MODE", "report"}, {"GLEANER_BARRIER", name}});
    if (trial.failure.empty() && trial.barrier == name) return say(kGood, subject, "works");
    std::string why =
        trial.failure.empty() ? trial.warning_about("GLEANER_BARRIER") : trial.failure;
    if (why.empty()) why = fmt::format("{} stands in for it, as under a debugger", trial.barrier);
    say(name == name_of(config_.barrier) ? kFault : kNote, subject, why);
  }

  void check_disk(const Trial& parking) {
    const std::string refusal = parking.warning_about("GLEANER_SPILL_DIR");
    if (refusal.empty() && parking.parked > 0) {
      return say(kGood, "spill directory",
                 fmt::format("{} works; up to {} may be parked", config_.spill_dir.view(),
                             format_size(parking.last.disk_limit)));
    }
    say(config_.mode == Mode::kPark ? kFault : kNote, "spill directory",
        refusal.empty() ? fmt::format("nothing was parked in {}", config_.spill_dir.view())
                        : refusal);
  }

  // Naming a report loads the unwinder. No file can have this name.
  void check_reports() {
    const Trial trial = run_trial({{"GLEANER_MODE", "report"},
                                   {"GLEANER_SAMPLE", "512K"},
                                   {"GLEANER_REPORT", "/dev/null/report"}});
    const std::string lack =
        trial.failure.empty() ? trial.warning_about("call stacks") : trial.failure;
    say(lack.empty() ? kGood : kNote, "call stacks", lack.empty() ? "libunwind loads" : lack);
    const std::string& silence = trial.failure.empty() ? trial.live_failure : trial.failure;
    say(silence.empty() ? kGood : kNote, "live channel", silence.empty() ? "answers" : silence);
  }

  // No trial writes these, since they may be a running service's.
  void check_writable(std::string_view subject, std::string_view setting, bool is_appended_to) {
    if (setting.empty()) return;
    const std::filesystem::path path = std::filesystem::absolute(setting);
    const bool needs_folder = !is_appended_to || access(path.c_str(), F_OK) != 0;
    const std::string needed = needs_folder ? path.parent_path() : path;
    if (access(needed.c_str(), W_OK) == 0) return say(kGood, subject, needed + " is writable");
    const int error = errno;
    say(kNote, subject, system_error("cannot write to " + needed, error).what());
  }

  Config config_;
  bool found_fault_ = false;
};

}  // namespace

void run_doctor() {
  Doctor doctor;
  doctor.examine();
  if (doctor.found_fault()) throw Error("", Exit::kFinding);
}

}  // namespace gleaner::tools
