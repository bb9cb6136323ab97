#include "scanner/filter_signs.h"

#include <sys/resource.h>

#include <cstdlib>

#include "lib/base/fields.h"
#include "lib/os/file.h"

namespace gleaner::scanner {
namespace {

struct Launcher {
  bool container = false;
  bool systemd = false;
  std::uint64_t service_process = 0;  // From systemd 248.
};
constinit Launcher launcher;

std::uint64_t filters_in(os::File status) {
  if (const auto count = status.number_after("Seccomp_filters:")) return *count;
  return status.number_after("Seccomp:").value_or(0) != 0 ? 1 : 0;
}

bool is_in_container() {
  return launcher.container || os::OpenFile("/.dockerenv", O_PATH).is_open() ||
         os::OpenFile("/run/.containerenv", O_PATH).is_open();
}

// As sshd and programming judges have it. The limit does not bind root, but shows the intent.
bool children_are_unwanted() {
  rlimit limit{};
  return os::call(SYS_prlimit64, 0, RLIMIT_NPROC, nullptr, &limit) == 0 && limit.rlim_cur <= 1;
}

}  // namespace

std::uint64_t count_filters() { return filters_in(os::OpenFile(os::File::open_own("status"))); }

void note_launcher() {
  // NOLINTBEGIN(concurrency-mt-unsafe): the program has not begun.
  const char* service = std::getenv("SYSTEMD_EXEC_PID");
  launcher = {.container = std::getenv("container") != nullptr ||
                           std::getenv("KUBERNETES_SERVICE_HOST") != nullptr,
              .systemd = std::getenv("INVOCATION_ID") != nullptr,
              .service_process = service != nullptr ? Fields(service).number() : 0};
  // NOLINTEND(concurrency-mt-unsafe)
}

bool filters_seem_to_allow_children() {
  if (children_are_unwanted()) return false;
  const os::OpenFile status(os::File::open_own("status"));
  // Only the privileged can set a filter without this, and a sandbox sets it anyway.
  if (status.number_after("NoNewPrivs:") == 0) return true;
  if (status.number_after("Threads:") > 1U) return true;

  const std::optional<std::uint64_t> parent = status.number_after("PPid:");
  if (!parent) return false;
  // The parent is outside the PID namespace, as a container's runtime is.
  if (parent == 0U) return is_in_container();
  if (launcher.service_process == status.number_after("Tgid:")) return true;
  if (launcher.systemd && parent == 1U) return true;
  // Then it has made a child under them already.
  return filters_in(os::OpenFile((Text() << "/proc/" << *parent << "/status").c_str())) >=
         filters_in(status);
}

}  // namespace gleaner::scanner
