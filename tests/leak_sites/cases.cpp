#include "tests/leak_sites/cases.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>

namespace {

std::map<std::string, void (*)()>& cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

decltype(&gleaner_collect) run_cycle = nullptr;
decltype(&gleaner_read_stats) read_stats = nullptr;

[[gnu::noinline]] void wipe_stack() {
  std::array<char, 64 << 10> dead;
  explicit_bzero(dead.data(), dead.size());
}

}  // namespace

Case::Case(const char* name, void (*run)()) noexcept { cases()[name] = run; }

void fail(const char* condition, const char* file, int line) {
  dprintf(STDERR_FILENO, "%s:%d: %s\n", file, line, condition);
  _exit(1);
}

void* xmalloc(std::size_t size) {
  void* block = malloc(size);
  REQUIRE(block != nullptr);
  return std::memset(block, 0, size);
}

void collect() {
  wipe_stack();
  run_cycle();
}

gleaner_stats stats() {
  gleaner_stats all;
  read_stats(&all, sizeof all);
  return all;
}

const char* beside_program(const char* name) {
  static std::string path;
  path = std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
  return path.c_str();
}

int main(int count, char** arguments) {
  run_cycle = reinterpret_cast<decltype(run_cycle)>(dlsym(RTLD_DEFAULT, "gleaner_collect"));
  read_stats = reinterpret_cast<decltype(read_stats)>(dlsym(RTLD_DEFAULT, "gleaner_read_stats"));
  REQUIRE(run_cycle != nullptr && count == 2 && cases().contains(arguments[1]));
  cases()[arguments[1]]();
  wipe_stack();
}
