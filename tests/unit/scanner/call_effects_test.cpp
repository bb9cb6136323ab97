#include "scanner/barrier/call_effects.h"

#include <doctest/doctest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/syscall.h>

namespace gleaner::barrier {
namespace {

bool is_known(long number, const std::array<Address, 6>& arguments = {}) {
  return for_each_output(number, arguments, [](Range) {});
}

TEST_CASE("the calls that a tracer's probes make are never moved") {
  constexpr long kUretprobe = 335;
  constexpr long kUprobe = 336;
  CHECK_FALSE(is_known(kUretprobe));
  CHECK_FALSE(is_known(kUprobe));
  CHECK(is_known(SYS_statx));
  CHECK(is_known(SYS_openat2));
}

TEST_CASE("a socket option that leads to more memory has unknown effects") {
  CHECK_FALSE(is_known(SYS_setsockopt, {3, SOL_XDP}));
  CHECK_FALSE(is_known(SYS_getsockopt, {3, IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE}));
  CHECK(is_known(SYS_setsockopt, {3, IPPROTO_TCP, TCP_NODELAY}));
  CHECK(is_known(SYS_getsockopt, {3, SOL_SOCKET, SO_ERROR}));
}

TEST_CASE("setting a limit ends the protection, and reading one does not") {
  rlimit limit{};
  CHECK_FALSE(is_known(SYS_prlimit64, {0, RLIMIT_DATA, address_of(&limit), 0}));
  CHECK(is_known(SYS_prlimit64, {0, RLIMIT_DATA, 0, address_of(&limit)}));
}

}  // namespace
}  // namespace gleaner::barrier
