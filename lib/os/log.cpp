#include "lib/os/log.h"

#include <poll.h>
#include <sys/stat.h>

#include "lib/base/relaxed.h"
#include "lib/os/file.h"
#include "lib/os/signals.h"
#include "lib/os/thread.h"

namespace gleaner::os {
namespace {

constexpr File kStandardOutput{1};
constexpr File kStandardError{2};
constexpr int kAppend = O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK;

Text as_plain_warning(const Text& message) { return Text() << "gleaner: " << message.view(); }

constinit auto* format_warning = as_plain_warning;
constinit Text path_pattern;

class FileIdentity {
 public:
  FileIdentity& set(File file) {
    const struct stat status = file.status();
    device_.set(status.st_dev);
    inode_.set(status.st_ino);
    return *this;
  }
  [[nodiscard]] bool is(const struct stat& status) const {
    return status.st_dev == device_.get() && status.st_ino == inode_.get();
  }

 private:
  Relaxed<dev_t> device_;
  Relaxed<ino_t> inode_;
};
constinit FileIdentity first_standard_error;
constinit FileIdentity redirected_standard_error;

struct Relay {
  enum : std::uint32_t { kEmpty, kFull, kClosing };
  File log_file;  // In the collector's table, and kept: the program may lose the right to open it.
  BareThread thread;
  Futex state{kEmpty};
  Text line;
  std::atomic<long (*)()> work{nullptr};  // Instead of the line.
  long result = 0;
};
constinit Relay relay;
constinit thread_local bool is_collector = false;
constinit thread_local bool may_not_start_relay = false;

Text log_path() { return with_process_id(path_pattern.view()); }

// A daemon may have closed descriptor 2, and the number may now be a client's socket or a data
// file. Besides the original, only a file opened for appending is taken for a log, and only if it
// is there on purpose: the program named the number, or has the file as its standard output too.
bool standard_error_is_a_log() {
  const struct stat now = kStandardError.status();
  if (now.st_mode == 0) return false;
  if (first_standard_error.is(now)) return true;
  const bool on_purpose =
      redirected_standard_error.is(now) || FileIdentity().set(kStandardOutput).is(now);
  return on_purpose && S_ISREG(now.st_mode) &&
         (std::max(call(SYS_fcntl, kStandardError.number(), F_GETFL), 0L) & O_APPEND) != 0;
}

// A closed pipe or a file size limit answers a write with a signal, which is not the program's.
// A terminal would stop a background job, and lets it write if it blocks that signal.
void write_quietly(File file, std::string_view text) {
  const SignalSet answers = signal_bit(SIGPIPE) | signal_bit(SIGXFSZ);
  const SignalSet blocked = answers | signal_bit(SIGTTOU);
  const SignalSet before = change_mask(SIG_BLOCK, blocked);
  SignalSet pending = 0;
  call(SYS_rt_sigpending, &pending, sizeof pending);
  if (file.write_all(text) != 0) {
    const SignalSet ours = answers & ~pending;
    const timespec no_wait{};
    call(SYS_rt_sigtimedwait, &ours, nullptr, &no_wait, sizeof ours);
  }
  change_mask(SIG_UNBLOCK, blocked & ~before);
}

// Nobody may be reading. The program must not wait for that, and a relay that is stuck in a write
// could not give up its privileges.
bool standard_error_has_room() {
  if (S_ISREG(kStandardError.status().st_mode)) return true;
  pollfd wanted{static_cast<int>(kStandardError.number()), POLLOUT, 0};
  timespec patience = to_timespec(50 * kMillisecond);  // The kernel counts it down.
  long ready = -EINTR;
  while (ready == -EINTR) ready = call(SYS_ppoll, &wanted, 1, &patience, nullptr, 0);
  return ready != 0;
}

void write_to_standard_error(const Text& line) {
  // In this order, since the descriptor may be replaced during the wait.
  if (standard_error_has_room() && standard_error_is_a_log()) {
    write_quietly(kStandardError, line.view());
  }
}

void run_relay() {
  name_this_thread("gleaner-log");
  for (std::uint32_t state = 0; (state = relay.state) != Relay::kClosing;) {
    if (state == Relay::kEmpty) {
      wait_while(relay.state, state);
      continue;
    }
    if (const auto work = relay.work.exchange(nullptr); work != nullptr) {
      relay.result = work();
    } else {
      write_to_standard_error(relay.line);
    }
    relay.state = Relay::kEmpty;
    wake(relay.state);
  }
}

// Bounded, so that a reader who has stopped reading costs lines and not cycles.
bool relay_drains() {
  const Nanos deadline = now() + 100 * kMillisecond;
  while (relay.state == Relay::kFull && now() < deadline) {
    wait_while(relay.state, Relay::kFull, deadline - now());
  }
  return relay.state == Relay::kEmpty;
}

void log_from_collector(const Text& line) {
  if (relay.log_file.is_open()) {
    write_quietly(relay.log_file, line.view());
  } else if (relay.thread.id() != 0 && relay.state == Relay::kEmpty) {
    relay.line = line;
    relay.state = Relay::kFull;
    wake(relay.state);
    relay_drains();
  }
}

}  // namespace

void set_log_destination(std::string_view path) {
  first_standard_error.set(kStandardError);
  if (path.empty() || path == "/dev/stderr") return;
  path_pattern = absolute_path(path);
  const OpenFile file(log_path().c_str(), kAppend);
  if (file.is_open()) return;
  path_pattern = {};
  warn(Text() << "GLEANER_LOG: cannot write to " << Untrusted{path} << " ("
              << describe_error(file.number()).view() << "); using standard error");
}

void note_redirected_standard_error() { redirected_standard_error.set(kStandardError); }

void log_line(const Text& line) {
  Text whole;
  whole << std::string_view(line.c_str(), std::min(line.view().size(), Text::kCapacity - 1))
        << '\n';
  if (is_collector) return log_from_collector(whole);
  if (!path_pattern.empty()) {
    const OpenFile file(log_path().c_str(), kAppend);
    if (file.is_open()) return write_quietly(file, whole.view());
  }
  write_to_standard_error(whole);
}

void warn(const Text& message) { log_line(format_warning(message)); }

void set_warning_format(Text (*format)(const Text& message)) { format_warning = format; }

void start_log_relay() {
  if (may_not_start_relay) return;
  if (relay.thread.id() != 0) return;  // The last one is still stuck in a write.
  relay.work = nullptr;
  relay.state = Relay::kEmpty;
  relay.thread.start(run_relay);
}

void start_no_relay_from_this_thread() { may_not_start_relay = true; }

void stop_log_relay() {
  if (!relay_drains()) return;
  relay.state = Relay::kClosing;
  wake(relay.state);
  relay.thread.join();
}

long call_on_log_relay(long (*work)()) {
  if (relay.thread.id() == 0) return 0;
  if (!relay_drains()) return -EBUSY;
  relay.work = work;
  relay.state = Relay::kFull;
  wake(relay.state);
  while (relay.state == Relay::kFull) wait_while(relay.state, Relay::kFull);
  return relay.result;
}

int log_relay_thread() { return relay.thread.id(); }

void forget_log_relay() {
  relay.thread.forget();
  may_not_start_relay = false;
}

void log_through_relay() {
  is_collector = true;
  relay.log_file = path_pattern.empty() ? File() : File::open(log_path().c_str(), kAppend);
}

}  // namespace gleaner::os
