#include "scanner/roots/unfollowed_queues.h"

#include <linux/io_uring.h>

#include <algorithm>
#include <array>
#include <bit>

#include "lib/base/fields.h"
#include "lib/os/careful_read.h"
#include "lib/os/clock.h"
#include "scanner/roots/open_files.h"
#include "scanner/world/process_files.h"

namespace gleaner::roots {
namespace {

using world::process_files;
using Hold = FunctionRef<void(Range)>;

constexpr std::size_t kMostRings = std::size_t{1} << 16;

// How long a stop waits for the disk to finish what is in flight.
constexpr Nanos kPatience = 2 * kMillisecond;

constinit os::List<int> ring_files{kMostRings};
constinit os::List<std::uint64_t> vouched_inodes{kMostRings};
constinit bool may_do_direct_io = false;
// For good, since the request may outlast its entry in the ring.
constinit bool links_reads = false;

// Older kernels give only the last part of a path, and for a socket its protocol.
bool may_be_on_disk(std::string_view name) {
  return std::ranges::none_of(
      std::array{"<none>", "socket:", "pipe:", "anon_inode:", "[", "TCP", "UDP", "UNIX"},
      [&](const char* start) { return name.starts_with(start); });
}

// A ring's fdinfo. The kernel leaves the lists out if the ring is busy.
class RingFacts {
 public:
  RingFacts(int file, Hold hold) {
    read_ = facts_of(file).for_each_line([&](std::string_view line) {
      Fields fields(line);
      line.starts_with(' ') || fields.at_number() ? add_item(fields, hold) : add_heading(fields);
    });
  }

  [[nodiscard]] bool is_whole() const { return read_ && buffers_ == buffers_listed_; }
  // Timeouts and requests that complete many times, or silently, upset the count.
  [[nodiscard]] bool only_polls() const { return counted_ && in_flight_ == 0; }

  std::uint64_t inode = 0;
  bool has_disk_files = false;

 private:
  enum class List { kOther, kFiles, kBuffers, kNotInFlight };

  void add_heading(Fields fields) {
    const std::string_view label = fields.word();
    list_ = List::kOther;
    if (label == "ino:") inode = fields.number();
    if (label == "SqTail:") in_flight_ += fields.number(), counted_ = true;
    if (label == "CqTail:") in_flight_ -= fields.number();
    if (label == "UserFiles:") list_ = List::kFiles;
    if (label == "UserBufs:") list_ = List::kBuffers, buffers_ = fields.number();
    if (label == "PollList:" || label == "CqOverflowList:") list_ = List::kNotInFlight;
  }

  void add_item(Fields fields, Hold hold) {
    fields.skip(1);
    if (list_ == List::kFiles) has_disk_files |= may_be_on_disk(fields.rest());
    if (list_ == List::kNotInFlight) --in_flight_;
    if (list_ != List::kBuffers) return;
    ++buffers_listed_;
    if (!fields.rest().starts_with("0x")) return;
    fields.number();
    const Address start = fields.number(16);
    hold(Range::sized(start, fields.number()));
  }

  bool read_ = false;
  bool counted_ = false;
  List list_ = List::kOther;
  std::uint32_t in_flight_ = 0;
  std::optional<std::uint64_t> buffers_;
  std::uint64_t buffers_listed_ = 0;
};

bool is_linked_read(const io_uring_sqe& request) {
  constexpr std::array<unsigned, 5> kReads{IORING_OP_READV, IORING_OP_READ_FIXED, IORING_OP_READ,
                                           IORING_OP_RECVMSG, IORING_OP_RECV};
  return (request.flags & (IOSQE_IO_LINK | IOSQE_IO_HARDLINK)) != 0 &&
         std::ranges::find(kReads, request.opcode) != kReads.end();
}

void read_recent_requests(Range memory, Hold hold) {
  for_each_piece(memory, kPageSize, [&](Range page) {
    using Requests = std::array<io_uring_sqe, kPageSize / sizeof(io_uring_sqe)>;
    const Requests requests = os::read_if_readable<Requests>(page.start).value_or(Requests{});
    bool follows_read = false;
    for (const io_uring_sqe& request : requests) {
      links_reads |= follows_read && request.opcode != IORING_OP_LINK_TIMEOUT;
      follows_read = is_linked_read(request);
      for (const Address word : std::bit_cast<std::array<Address, 8>>(request)) {
        hold(Range::sized(word & cpu::kAddressMask, 1));
      }
    }
  });
}

// A ring that has been closed since it was listed is never whole.
bool vouch_for(int file, Nanos deadline, Hold hold) {
  for (;; os::sleep_for(20 * kMicrosecond)) {
    const RingFacts facts(file, hold);
    const bool must_be_idle = may_do_direct_io || links_reads || facts.has_disk_files;
    if (facts.is_whole() && (!must_be_idle || facts.only_polls())) {
      return vouched_inodes.push(facts.inode);
    }
    if (os::now() > deadline) return false;
  }
}

bool nothing_is_registered() {
  return os::OpenFile(os::File::open_own("status", process_files.proc)).number_after("VmPin:") == 0;
}

}  // namespace

void study_open_files() {
  ring_files.clear();
  may_do_direct_io = false;
  bool any = false;
  const bool listed = for_each_open_file([&](int file) {
    any = true;
    const FileKind kind = kind_of_file(file);
    if (kind == FileKind::kRing) may_do_direct_io |= !ring_files.push(file);
    if (kind == FileKind::kPath) {
      may_do_direct_io |= (facts_of(file).number_after("flags:", 8).value_or(0) & O_DIRECT) != 0;
    }
  });
  may_do_direct_io |= !listed || !any;
}

bool find_unfollowed_holds(const world::StoppedWorld&, const MemoryMap& map, Hold hold) {
  for (const Mapping& mapping : map) {
    if (mapping.ring_requests) read_recent_requests(mapping.memory, hold);
  }
  vouched_inodes.clear();
  const Nanos deadline = os::now() + kPatience;
  if (!std::ranges::all_of(ring_files, [&](int file) { return vouch_for(file, deadline, hold); })) {
    return false;
  }
  // An aio context has no descriptor, and a ring may have given its own up.
  const auto is_vouched_for = [](const Mapping& mapping) {
    return !mapping.asynchronous_io || std::ranges::any_of(vouched_inodes, [&](auto inode) {
      return inode == mapping.inode || inode == 0;
    });
  };
  return std::ranges::all_of(map, is_vouched_for) ||
         (!may_do_direct_io && !links_reads && nothing_is_registered());
}

}  // namespace gleaner::roots
