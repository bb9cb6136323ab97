#include "lib/os/limits.h"

#include <filesystem>
#include <fstream>

#include "tests/unit/support.h"

namespace gleaner::os {
namespace {

// A folder that stands in for the root of the file system.
class FakeRoot {
 public:
  FakeRoot() { REQUIRE(mkdtemp(root_.data()) != nullptr); }
  FakeRoot(const FakeRoot&) = delete;
  ~FakeRoot() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  [[nodiscard]] std::string_view root() const { return root_; }
  void put(const char* name, const char* lines) const {
    const std::filesystem::path path = root_ + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << lines << '\n';
  }

 private:
  std::string root_ = std::filesystem::temp_directory_path() / "gleaner-XXXXXX";
};

TEST_CASE_FIXTURE(FakeRoot, "the memory limit is the lowest at which a cgroup kills or throttles") {
  put("/proc/self/cgroup", "0::/system.slice/a.service");
  put("/sys/fs/cgroup/system.slice/a.service/memory.max", "max");
  put("/sys/fs/cgroup/system.slice/a.service/memory.high", "max");
  CHECK_FALSE(cgroup_memory_limit(root()).has_value());
  put("/sys/fs/cgroup/system.slice/a.service/memory.max", "3000");
  CHECK(cgroup_memory_limit(root()) == 3000);
  put("/sys/fs/cgroup/system.slice/memory.high", "2000");
  CHECK(cgroup_memory_limit(root()) == 2000);
  put("/sys/fs/cgroup/memory.max", "1000");
  CHECK(cgroup_memory_limit(root()) == 1000);
}

TEST_CASE_FIXTURE(FakeRoot, "a container's first-version cgroups are found, however listed") {
  put("/proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/1\n3:cpuacct,cpu:/docker/1\n0::/");
  put("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  put("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  CHECK_FALSE(cgroup_memory_limit(root()).has_value());
  CHECK(usable_processors(root()) == processor_count());
  put("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1000");
  put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000");
  CHECK(cgroup_memory_limit(root()) == 1000);
  CHECK(usable_processors(root()) == 1);
}

}  // namespace
}  // namespace gleaner::os
