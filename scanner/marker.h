// The tri-colour mark: turns the blocks that scanned memory points to from white to grey, and scans
// grey blocks until they are all black. Only the collector uses it.
//
// Grey blocks wait in their span's bitmap, and spans wait in a queue, so that by its turn a span
// has gathered several and they are scanned in address order.
#pragma once

#include <array>

#include "lib/heap/page_set.h"
#include "scanner/encodings.h"
#include "scanner/mark_table.h"

namespace gleaner::scanner {

class Marker {
 public:
  // `give_up` is looked at between pieces of work, as the deadline is.
  Marker(MarkTable& table, const std::atomic<bool>& give_up);

  // Looks for pointers in memory that is safe to read.
  void scan(Range memory);

  // From now on, also looks for pointers that are stored in the exact encodings.
  [[nodiscard]] bool decode_pointers() { return decoding_ = decoder_.prepare(table_); }

  // Whether rescan() leaves out the blocks that were marked, and so have been scanned once.
  void rescan_only_new_blocks(bool only_new) { only_new_ = only_new; }

  // Both return false if they stopped early. They can be called again to go on.

  // Scans until nothing is grey.
  bool drain(Nanos deadline = kForever);
  // Scans what is not white on `pages`, and removes those that it has done.
  bool rescan(heap::PageSet& pages, Nanos deadline = kForever);

  // False if part of a block that the program has protected could not be read.
  [[nodiscard]] bool read_everything() const { return read_everything_; }

 private:
  // The filter's output for one piece always fits on top of a batch.
  static constexpr std::size_t kPieceBytes = 1024;
  static constexpr std::size_t kBatch = 256;
  // Blocks are fetched this many turns before they are scanned.
  static constexpr std::size_t kLookAhead = 16;

  void shade(Address pointer);
  void shade_found();
  void scan_soon(Range memory);
  void scan_waiting();
  void scan_part_of_block(Range part, Range block);
  void blacken(SpanMarks& marks);
  void rescan_span(const heap::Span& span, Range part);
  bool must_stop(Nanos deadline);

  MarkTable& table_;
  const std::atomic<bool>& give_up_;
  cpu::PointerFilter filter_ = cpu::pointer_filters().front();
  Decoder decoder_;
  bool decoding_ = false;
  bool only_new_ = false;
  bool read_everything_ = true;

  SpanMarks* first_grey_ = nullptr;
  SpanMarks** last_grey_ = &first_grey_;
  Range large_block_;  // Being scanned in pieces.
  Address large_done_ = 0;
  std::size_t work_since_check_ = 0;

  std::array<Range, kLookAhead> waiting_{};
  std::size_t waiting_in_ = 0;
  std::size_t waiting_out_ = 0;

  Address* found_end_ = found_.data();
  std::array<Address, kBatch + 3 * kPieceBytes> found_;
};

}  // namespace gleaner::scanner
