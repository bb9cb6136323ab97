// The entry point of the black-box programs, and their view of gleaner from outside.
#include "tests/preload/scenario.h"

#include <dlfcn.h>
#include <sys/socket.h>

#include <climits>
#include <ctime>

namespace {

const Registration* registrations = nullptr;
const Registration* running = nullptr;
char program[PATH_MAX];
char** numbers = nullptr;
bool plain = false;
bool stressed = false;
bool reclaim_mode = false;
decltype(&gleaner_collect) collect_function = nullptr;
decltype(&gleaner_read_stats) stats_function = nullptr;
std::atomic<bool> saw_leak_leave = false;
std::atomic<std::uint64_t> next_stamp = 0x1111'1111'0000'0000;

bool has_setting(const char* name, const char* value) {
  const char* setting = getenv(name);
  return setting != nullptr && strcmp(setting, value) == 0;
}

// The loader only warns about a preload that it cannot use.
void find_gleaner() {
  collect_function =
      reinterpret_cast<decltype(collect_function)>(dlsym(RTLD_DEFAULT, "gleaner_collect"));
  stats_function =
      reinterpret_cast<decltype(stats_function)>(dlsym(RTLD_DEFAULT, "gleaner_read_stats"));
  CHECK(collect_function != nullptr && stats_function != nullptr);
  Dl_info owner;
  CHECK(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &owner) != 0);
  CHECK(strstr(owner.dli_fname, "libgleaner") != nullptr);
  stressed = has_setting("GLEANER_STRESS", "1");
  reclaim_mode = has_setting("GLEANER_MODE", "reclaim");
}

char fill_byte(std::size_t seed) { return static_cast<char>('a' + seed % 26); }

// Reads a small file with no call of malloc, which would disturb what is being measured.
template <std::size_t kSize>
void read_text(const char* path, char (&text)[kSize]) {
  const int file = open(path, O_RDONLY);
  const ssize_t length = read(file, text, kSize - 1);
  CHECK(length > 0);
  text[length] = '\0';
  close(file);
}

}  // namespace

void fail(const char* file, int line, const char* what) {
  const int error = errno;
  dprintf(STDERR_FILENO, "%s:%d: failed: %s (errno: %s)\n", file, line, what, strerror(error));
  _exit(1);
}

Registration::Registration(const char* name, void (*run)(), bool must_collect)
    : name(name), run(run), must_collect(must_collect), next(registrations) {
  registrations = this;
}

bool on_gleaner() { return !plain; }
bool reclaiming() { return reclaim_mode; }

gleaner_stats stats() {
  gleaner_stats result{};
  if (on_gleaner()) stats_function(&result, sizeof result);
  return result;
}

void collect() {
  if (on_gleaner()) collect_function();
}

long argument(int index) {
  for (int i = 0; i <= index; ++i) CHECK(numbers[i] != nullptr);
  return atol(numbers[index]);
}

long status_field(const char* name) {
  char text[4096];
  read_text("/proc/self/status", text);
  const char* field = strstr(text, name);
  CHECK(field != nullptr);
  return atol(field + strlen(name));
}

std::size_t resident_bytes() { return status_field("VmRSS:") * kKiB; }

const char* beside_program(const char* file) {
  static char path[2 * PATH_MAX];
  const int directory = static_cast<int>(strrchr(program, '/') - program);
  snprintf(path, sizeof path, "%.*s/%s", directory, program, file);
  return path;
}

void exec_scenario(const char* name) {
  execl(program, program, plain ? "--plain" : name, plain ? name : nullptr, nullptr);
  fail(__FILE__, __LINE__, "exec");
}

void pass() {
  CHECK(saw_leak_leave || !running->must_collect);
  exit(0);
}

std::int64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void nap(std::int64_t nanoseconds) {
  timespec rest{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  while (nanosleep(&rest, &rest) != 0) CHECK(errno == EINTR);
}

void fill(void* block, std::size_t size, std::size_t seed) { memset(block, fill_byte(seed), size); }

char* filled_block(std::size_t size, std::size_t seed) {
  auto* block = static_cast<char*>(malloc(size));
  CHECK(block != nullptr);
  fill(block, size, seed);
  return block;
}

bool intact(const void* block, std::size_t size, std::size_t seed) {
  const auto* bytes = static_cast<const char*>(block);
  return bytes[0] == fill_byte(seed) && memcmp(bytes, bytes + 1, size - 1) == 0;
}

void* map_pages(std::size_t size, int flags) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

bool resident(const void* address) {
  unsigned char present = 0;
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(address) & -kPage;
  CHECK(mincore(reinterpret_cast<void*>(page), kPage, &present) == 0);
  return (present & 1) != 0;
}

int temporary_file(int flags) {
  char name[] = "/var/tmp/scenario-XXXXXX";
  const int file = mkostemp(name, flags);
  CHECK(file >= 0 && unlink(name) == 0);
  return file;
}

Leak::Leak(std::size_t count, std::size_t size) : stamp_(next_stamp++) {
  for (std::size_t i = 0; i < count; ++i) watch(filled_block(size, i), i, count);
}

Leak::Leak(char* const* blocks, std::size_t count) : stamp_(next_stamp++) {
  for (std::size_t i = 0; i < count; ++i) watch(blocks[i], i, count);
}

void Leak::watch(char* block, std::size_t index, std::size_t count) {
  memcpy(block, &stamp_, sizeof stamp_);
  samples_[index * kSamples / count] = Hidden(block);
}

// The kernel and the block itself are asked, and gleaner's statistics are not taken on trust.
bool Leak::left_memory(std::size_t sample) const {
  const char* block = samples_[sample].get();
  return !resident(block) || (reclaiming() && memcmp(block, &stamp_, sizeof stamp_) != 0);
}

bool Leak::gone() const {
  std::size_t left = 0;
  for (std::size_t i = 0; i < kSamples; ++i) left += left_memory(i) ? 1 : 0;
  return left >= kSamples * 3 / 4;
}

bool Leak::untouched() const {
  for (const Hidden& sample : samples_) {
    if (!resident(sample.get()) || memcmp(sample.get(), &stamp_, sizeof stamp_) != 0) return false;
  }
  return true;
}

void Leak::expect_gone() const {
  const std::int64_t give_up = now() + kPatience;
  do {
    scrub_stack();
    await_cycle();
    if (now() > give_up) fail(__FILE__, __LINE__, "cycles run, but the leak stays in memory");
  } while (on_gleaner() && !gone());
  saw_leak_leave = true;
}

void await_cycle() {
  if (!on_gleaner()) return nap(5 * kMillisecond);
  // Under stress one cycle is under way already, and nobody should have to ask for the next.
  const std::uint64_t confirmed = stats().confirmed_cycles + (stressed ? 2 : 1);
  const auto cycle_was_confirmed = [&] {
    if (!stressed) collect();
    return stats().confirmed_cycles >= confirmed;
  };
  AWAIT(cycle_was_confirmed());
}

void leak_and_collect() { Leak().expect_gone(); }

void expect_resident_memory_to_level_off() {
  const std::size_t before = resident_bytes();
  for (int round = 0; round < 4; ++round) {
    Leak(4096);
    await_cycle();
  }
  AWAIT(await_cycle(), !on_gleaner() || resident_bytes() < before + 16 * kMiB);
  saw_leak_leave = true;
}

[[gnu::noinline]] void scrub_stack() {
  char frames[6 * kKiB];
  explicit_bzero(frames, sizeof frames);
}

Kept::Kept(std::size_t count, std::size_t size) : count_(count), size_(size) {
  CHECK(count <= kMost);
  // With a gap after each block, a pointer to the end of one is no pointer to the next.
  void* gaps[kMost];
  for (std::size_t i = 0; i < count; ++i) {
    pointers_[i] = filled_block(size, i);
    gaps[i] = malloc(size);
  }
  for (std::size_t i = 0; i < count; ++i) free(gaps[i]);
  explicit_bzero(gaps, sizeof gaps);
}

[[gnu::noinline]] void Kept::hide() {
  for (std::size_t i = 0; i < count_; ++i) hidden_[i] = Hidden(pointers_[i]);
  explicit_bzero(pointers_, sizeof pointers_);
}

std::size_t Kept::survivors() {
  hide();
  leak_and_collect();
  leak_and_collect();
  std::size_t survivors = 0;
  for (std::size_t i = 0; i < count_; ++i) {
    pointers_[i] = hidden_[i].get();
    survivors += intact(pointers_[i], size_, i) ? 1 : 0;
  }
  return survivors;
}

Leaker::Leaker()
    : thread_([this] {
        do {
          leak_and_collect();
          ++rounds_;
        } while (!stop_);
      }) {}

int status_of(pid_t child) {
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

Pipe::Pipe() {
  int ends[2];
  CHECK(pipe(ends) == 0);
  reader = ends[0], writer = ends[1];
}

Pipe::Pipe(int socket_type) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, socket_type, 0, ends) == 0);
  reader = ends[0], writer = ends[1];
}

void handle(int signal, void (*handler)(int, siginfo_t*, void*), int flags) {
  struct sigaction action {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | flags;
  CHECK(sigaction(signal, &action, nullptr) == 0);
}

sigset_t signal_set(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

void block_signal(int signal) {
  const sigset_t set = signal_set(signal);
  CHECK(pthread_sigmask(SIG_BLOCK, &set, nullptr) == 0);
}

void await_asleep(const std::atomic<pid_t>& thread) {
  AWAIT(thread != 0);
  char path[64];
  char text[1024];
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread.load());
  AWAIT(read_text(path, text), strstr(text, ") S ") != nullptr);
}

int main(int /*count*/, char** arguments) {
  CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
  plain = arguments[1] != nullptr && strcmp(arguments[1], "--plain") == 0;
  arguments += plain ? 2 : 1;
  const char* name = arguments[0];
  for (running = registrations; running != nullptr; running = running->next) {
    if (name == nullptr) {
      printf("%s %s\n", running->must_collect ? "scenario" : "workload", running->name);
    } else if (strcmp(name, running->name) == 0) {
      numbers = arguments + 1;
      if (on_gleaner()) find_gleaner();
      running->run();
      pass();
    }
  }
  if (name != nullptr) fail(__FILE__, __LINE__, "no such scenario");
}
