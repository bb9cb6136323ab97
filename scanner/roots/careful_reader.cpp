#include "scanner/roots/careful_reader.h"

#include <span>
#include <utility>

#include "lib/os/careful_read.h"
#include "lib/os/table.h"
#include "scanner/mark/exactness.h"
#include "scanner/world/process_files.h"

namespace gleaner::roots {
namespace {

using world::process_files;

// Small enough to stay in the cache between the copy and the scan.
constexpr std::size_t kBufferBytes = 128 * kKiB;
// Pieces overlap by this much, so that no pointer is cut in two.
constexpr std::size_t kOverlap = sizeof(Address);

constinit os::Region buffer{kBufferBytes};

Range range_of(const iovec& piece) {
  return Range::sized(address_of(piece.iov_base), piece.iov_len);
}

// A kernel may be built or booted to make /proc/self/mem heed protection.
bool can_read_by_force() {
  static constinit os::Region trial{kPageSize};
  char byte = 0;
  return trial.ensure(kPageSize) &&
         os::protect(Range::sized(trial.start(), kPageSize), PROT_NONE) &&
         process_files.memory.read_at(trial.start(), &byte, 1) == 1;
}

}  // namespace

bool for_each_used_page(Range memory, Backing backing, FunctionRef<void(Range)> visit,
                        os::PagemapWindow* window) {
  const auto clipped = [&](Range pages) { visit(pages.within(memory)); };
  // A shared page that this process wrote need not be in its page tables, after a fork for one.
  // Nor need it be in memory at all. Missing such a page is worth the saving only when parking.
  if (backing == Backing::kSharedMemory || backing == Backing::kSharedFile) {
    const bool may_be_out = backing == Backing::kSharedFile || os::swap_is_in_use();
    return !(may_be_out && scanner::reads_absent_shared_pages) &&
           os::for_each_cached(memory, clipped);
  }
  return os::for_each_touched(process_files.pagemap, memory, backing == Backing::kPrivateFile,
                              clipped, window) ||
         (!os::swap_is_in_use() && os::for_each_cached(memory, clipped));
}

void CarefulReader::read(Range memory) {
  if (memory.empty()) return;
  bytes_ += memory.size();
  if (memory.start != open_.end) {
    enqueue(open_);
    open_.start = memory.start;
  }
  open_.end = memory.end;
}

void CarefulReader::read_used_pages(Range memory, Backing backing, bool readable) {
  if (for_each_used_page(
          memory, backing, [&](Range pages) { read(pages); }, &window_))
    return;
  // What cannot be read may be a reservation of terabytes, and a shared file may be as large.
  constexpr std::size_t kMostToReadBlindly = 256 * kMiB;
  if ((readable && backing == Backing::kAnonymous) || memory.size() <= kMostToReadBlindly) {
    read(memory);
  } else {
    whole_ = false;
  }
}

void CarefulReader::enqueue(Range memory) {
  for (Address at = memory.start; at < memory.end;) {
    if (piece_count_ == pieces_.size() || queued_bytes_ + kPageSize > kBufferBytes) flush();
    const Range piece = memory.within(Range::sized(at, kBufferBytes - queued_bytes_));
    pieces_[piece_count_++] = {pointer_to(piece.start), piece.size()};
    queued_bytes_ += piece.size();
    at = piece.end == memory.end ? piece.end : piece.end - kOverlap;
  }
}

void CarefulReader::flush() {
  std::span<const iovec> rest(pieces_.data(), std::exchange(piece_count_, 0));
  queued_bytes_ = 0;
  if (!buffer.ensure(kBufferBytes)) {
    whole_ = false;
    return;
  }
  while (!rest.empty()) {
    const long result =
        os::copy_pieces(process_files.collector, rest, pointer_to(buffer.start()), kBufferBytes);
    Range copied = Range::sized(buffer.start(), std::max(result, 0L));
    for (; !rest.empty() && rest.front().iov_len <= copied.size(); rest = rest.subspan(1)) {
      scan_(Range::sized(copied.start, rest.front().iov_len));
      copied.start += rest.front().iov_len;
    }
    if (rest.empty()) return;
    read_by_force(range_of(rest.front()));
    rest = rest.subspan(1);
  }
}

// /proc/self/mem ignores protection. A page that even it cannot read is beyond the end of its file,
// or no longer mapped, and so holds nothing.
void CarefulReader::read_by_force(Range piece) {
  const os::File memory = process_files.memory;
  bool missed = false;
  for (Address at = piece.start; at < piece.end;) {
    const iovec rest{pointer_to(at), piece.end - at};
    const long got = memory.is_open() ? memory.read_at(at, pointer_to(buffer.start()), rest.iov_len)
                                      : os::copy_pieces(process_files.collector, {&rest, 1},
                                                        pointer_to(buffer.start()), kBufferBytes);
    if (got > 0) scan_(Range::sized(buffer.start(), got));
    missed |= got <= 0;
    at = got > 0 ? at + got : align_down(at, kPageSize) + kPageSize;
  }
  if (missed && !can_read_by_force()) whole_ = false;
}

bool CarefulReader::finish() {
  enqueue(std::exchange(open_, {}));
  flush();
  return whole_;
}

}  // namespace gleaner::roots
