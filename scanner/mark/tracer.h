// One thread's share of the mark: turns the blocks that scanned memory points to from white to
// grey, and scans grey blocks until they are black.
//
// Grey blocks wait in their span's bitmap, and spans wait in a queue, so that by its turn a span
// has gathered several and they are scanned in address order.
#pragma once

#include <array>
#include <utility>

#include "lib/os/pointer_filter.h"
#include "scanner/mark/mark_table.h"

namespace gleaner::scanner {

class GreyQueue {
 public:
  GreyQueue() = default;
  GreyQueue(const GreyQueue&) = delete;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const SpanMarks& front() const { return *first_; }

  // Whether a span is queued already is hard to predict, so no branch asks.
  void push_if(bool wanted, SpanMarks& marks) {
    *end_ = &marks;
    end_ = wanted ? &marks.next_grey : end_;
    size_ += wanted ? 1 : 0;
  }
  SpanMarks& pop() {
    SpanMarks& marks = *std::exchange(first_, first_->next_grey);
    if (--size_ == 0) end_ = &first_;
    return marks;
  }
  void take_from(GreyQueue& other, std::size_t count) {
    while (count-- > 0) push_if(true, other.pop());
  }

 private:
  SpanMarks* first_ = nullptr;
  SpanMarks** end_ = &first_;
  std::size_t size_ = 0;
};

// What all the tracers of a mark have in common. It changes only while one alone runs.
struct MarkSettings {
  cpu::Targets targets;
  bool segments = false;  // An address minus its block's size counts as a pointer.
  bool only_new = false;  // A rescan leaves out marked blocks, which have been scanned once.
  bool shared = false;    // There are several tracers.
};

class Tracer {
 public:
  // Pages are rescanned, and large blocks scanned, this much at a time.
  static constexpr std::size_t kSlice = kWordBits * kPageSize;

  Tracer(MarkTable& table, const MarkSettings& settings);

  // Looks for pointers in memory that is safe to read, and need not be so afterwards.
  void scan_now(Range memory);
  // Scans what is black on `pages`, by the next finish().
  void rescan(Range pages);
  // Scans some grey blocks. False if nothing is grey, or waits to be scanned.
  bool step();
  // Scans all that it has begun, so that only `grey` holds work.
  void finish();

  // Roughly the bytes scanned so far.
  [[nodiscard]] std::size_t work() const { return work_; }
  // False if part of a block that the program has protected could not be read.
  [[nodiscard]] bool read_everything() const { return read_everything_; }

  GreyQueue grey;

 private:
  static constexpr std::size_t kBatch = 128;  // Lines. They and their pointers fit the L1 cache.
  // Most blocks have no more lines than this, and are queued without a branch.
  static constexpr std::size_t kFewLines = 3;

  void scan_soon(Range memory);
  void scan_waiting(std::size_t count);
  void scan_batch(std::span<const cpu::Line> lines);
  void decode_words_in(std::span<const cpu::Line> lines);
  template <bool kShared>
  void shade(SpanMarks& marks, std::size_t slot);
  std::span<Address> keep_indexed(std::span<Address> pointers);
  template <bool kSegments>
  bool locate(std::span<Address> pointers);
  void shade_white(std::span<Address> hits);
  void shade_one(Address pointer);
  void scan_part_of_block(Range part, Range block);
  void blacken(SpanMarks& marks);
  void run_ahead(const SpanMarks* marks);
  void claim_piece(SpanMarks& large);
  void rescan_span(const heap::Span& span, Range part);

  MarkTable& table_;
  const MarkSettings& settings_;
  cpu::PointerFilter filter_ = cpu::pointer_filters().front();
  bool read_everything_ = true;
  bool mostly_misses_ = false;  // In the last batch.
  std::size_t work_ = 0;

  Range large_block_;
  Range large_piece_;  // Claimed, and not yet scanned.

  std::size_t waiting_count_ = 0;
  std::uint64_t carry_ = 0;
  std::array<cpu::Line, kBatch + 2 * cpu::kFetchAhead + kFewLines> waiting_{};
  std::array<Address, kBatch * cpu::Line::kSize + 8> found_;
};

}  // namespace gleaner::scanner
