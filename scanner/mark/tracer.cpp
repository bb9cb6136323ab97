#include "scanner/mark/tracer.h"

#include <atomic>

#include "lib/heap/page_set.h"
#include "lib/os/sanitizer.h"
#include "scanner/mark/chance.h"
#include "scanner/mark/encodings.h"
#include "scanner/mark/exactness.h"
#include "scanner/roots/careful_reader.h"

namespace gleaner::scanner {
namespace {

using heap::State;

// Parts of a block overlap by enough for a word and both its neighbours.
constexpr std::size_t kOverlap = 2 * sizeof(Address);

// A hit is a span's marks and a slot, in one word.
constexpr unsigned kSlotBits = 16;

// Sequentially consistent: a tracer that finds its group's bit set in `grey_groups` relies on
// whoever takes that bit to see its own change to `white`.
template <typename T>
std::atomic_ref<T> shared(T& word) {
  return std::atomic_ref<T>(word);
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): found_ is written before it is read.
Tracer::Tracer(MarkTable& table, const MarkSettings& settings)
    : table_(table), settings_(settings) {}

template <bool kShared>
[[gnu::always_inline]] inline void Tracer::shade(SpanMarks& marks, std::size_t slot) {
  const std::size_t group = slot / kWordBits;
  std::uint64_t& white = marks.groups()[group].white;
  if constexpr (kShared) {
    if ((shared(white).fetch_and(~bit(slot)) & bit(slot)) == 0) return;
    if ((shared(marks.grey_groups).load() & bit(group)) != 0) return;
    if (shared(marks.grey_groups).fetch_or(bit(group)) == 0) grey.push_if(true, marks);
  } else {
    white &= ~bit(slot);
    const std::uint64_t before = marks.grey_groups;
    marks.grey_groups = before | bit(group);
    grey.push_if(before == 0, marks);
  }
}

void Tracer::shade_one(Address pointer) {
  const MarkTable::Entry entry = table_.at(pointer);
  if (entry.is_white(pointer)) shade<true>(entry.marks(), entry.slot_at(pointer));
}

// Each pass over a batch is short and has no branch on what it loads, so that many lookups overlap.

// Drops the pointers into units where nothing is white, which is most of them late in a mark.
std::span<Address> Tracer::keep_indexed(std::span<Address> pointers) {
  const MarkTable::Index index = table_.index();
  Address* kept = pointers.data();
  for (const Address pointer : pointers) {
    *kept = pointer;
    kept += may_matter(pointer, index.unit_at(pointer)) ? 1 : 0;
  }
  return {pointers.data(), kept};
}

// Replaces the pointers with hits. Returns true if decode_words() has to look as well.
template <bool kSegments>
bool Tracer::locate(std::span<Address> pointers) {
  const MarkTable::Index index = table_.index();
  bool ambiguous = false;
  for (Address& pointer : pointers) {
    const MarkTable::Entry entry = index.at(pointer);
    const auto [slot, exact] = entry.divide(pointer);
    if (kSegments && may_precede_block(pointer, entry.unit(), exact, ambiguous)) [[unlikely]] {
      ambiguous |= decode_segment(table_.index(), pointer, [&](Address at) { shade_one(at); });
    }
    pointer = address_of(&entry.marks()) << kSlotBits | slot;
  }
  return ambiguous;
}

void Tracer::shade_white(std::span<Address> hits) {
  const auto marks_of = [](Address hit) { return pointer_to<SpanMarks>(hit >> kSlotBits); };
  Address* end = hits.data();
  for (const Address hit : hits) {
    *end = hit;
    end += marks_of(hit)->groups()[hit % bit(kSlotBits) / kWordBits].white >> hit % kWordBits & 1;
  }
  const std::span<Address> white(hits.data(), end);
  if (settings_.shared) {
    for (const Address hit : white) shade<true>(*marks_of(hit), hit % bit(kSlotBits));
  } else {
    for (const Address hit : white) shade<false>(*marks_of(hit), hit % bit(kSlotBits));
  }
  mostly_misses_ = white.size() * 8 < hits.size() || hits.empty();
}

void Tracer::scan_batch(std::span<const cpu::Line> lines) {
  auto [end, must_decode_words, saw_odd] = filter_(lines, settings_.targets, carry_, found_.data());
  if (saw_odd && !missed_pointer_does_harm) [[unlikely]]
    end = drop_chance_pointers(table_, lines, {found_.data(), end});
  std::span<Address> pointers(found_.data(), end);
  const std::size_t count = pointers.size();
  if (mostly_misses_) pointers = keep_indexed(pointers);
  must_decode_words |= settings_.segments ? locate<true>(pointers) : locate<false>(pointers);
  shade_white(pointers);
  mostly_misses_ |= pointers.size() * 2 < count;
  if (must_decode_words) [[unlikely]]
    decode_words_in(lines);
}

// A block's lines follow one another in the queue, and all but the first may end a pointer at once.
void Tracer::decode_words_in(std::span<const cpu::Line> lines) {
  constexpr std::size_t kSize = cpu::Line::kSize;
  for (const cpu::Line& line : lines) {
    if (line.ends == 0) continue;
    const cpu::Line* last = &line;
    while (last < &line + kLinesOfTable && last + 1 < &waiting_[waiting_count_] &&
           (last[1].ends & 1) != 0) {
      ++last;
    }
    const Range known{line.start + std::countr_zero(line.ends) - (cpu::kPointerBytes - 1),
                      line.start + std::bit_width(line.ends)};
    // With the neighbouring words.
    const Range around{(line.ends & 1) != 0 ? line.start - sizeof(Address) : known.start,
                       last->start + std::bit_width(last->ends)};
    decode_words(table_.index(), settings_.targets, settings_.segments,
                 known.within(Range::sized(line.start, kSize)), around,
                 [&](Address at) { shade_one(at); });
  }
}

[[gnu::noinline]] void Tracer::scan_waiting(std::size_t count) {
  for_each_piece({0, count}, kBatch, [&](Range batch) {
    scan_batch({&waiting_[batch.start], batch.size()});
  });
  waiting_count_ -= count;
  std::copy_n(&waiting_[count], waiting_count_, waiting_.data());
}

// Its lines are all queued, or scanned, on return. The last few always stay, to be fetched while
// the others are scanned.
[[gnu::always_inline]] inline void Tracer::scan_soon(Range memory) {
  constexpr std::size_t kFull = kBatch + cpu::kFetchAhead;
  const cpu::Lines lines(memory);
  const std::size_t count = lines.count();
  work_ += (count + 1) * cpu::Line::kSize;
  cpu::Line* end = &waiting_[waiting_count_];
#pragma GCC unroll 4
  for (std::size_t index = 0; index < kFewLines; ++index) end[index] = lines[index];
  waiting_count_ += std::min(count, kFewLines);
  for (std::size_t index = kFewLines;;) {
    if (waiting_count_ >= kFull) scan_waiting(kBatch);
    if (index >= count) return;
    const std::size_t last = std::min(count, index + kFull - waiting_count_);
    end = &waiting_[waiting_count_];
    waiting_count_ += last - index;
    for (; index < last; ++index) *end++ = lines[index];
  }
}

void Tracer::scan_now(Range memory) {
  if (memory.empty()) return;
  scan_soon(memory);
  scan_waiting(waiting_count_);
}

// A pointer may straddle the edge of `part`.
[[gnu::noinline]] void Tracer::scan_part_of_block(Range part, Range block) {
  const Range memory = Range{part.start - kOverlap, part.end + kOverlap}.within(block);
  if (memory.empty()) return;
  if (heap::custom_pages.overlaps(memory)) [[unlikely]] {
    static constinit os::Mutex only_reader;
    if (!settings_.shared) only_reader.reset();  // A fork may have cut its holder off.
    scan_waiting(waiting_count_);                // A fault in those must not leave the lock held.
    const os::Held held(only_reader);
    const auto scan_copy = [&](Range copy) { scan_now(copy); };
    roots::CarefulReader reader(scan_copy);
    reader.read_used_pages(memory, roots::Backing::kAnonymous, false);
    read_everything_ &= reader.finish();
    return;
  }
  // Only pages that have been touched, where asking costs less than reading.
  const auto scan_pages = [&](Range pages) {
    if (!pages.empty()) scan_soon(pages);
  };
  if (part.size() < kSlice ||
      !roots::for_each_used_page(memory, roots::Backing::kAnonymous, scan_pages)) {
    scan_soon(memory);
  }
  work_ += kPageSize;
}

// It goes back into the queue before the piece is scanned, so that another tracer can take the
// next.
void Tracer::claim_piece(SpanMarks& large) {
  large_block_ = large.pointer_free ? Range{} : large.memory();
  large_piece_ = large_block_.within(
      Range::sized(large.start + large.units_scanned * heap::kUnitSize, kSlice));
  large.units_scanned += kSlice / heap::kUnitSize;
  if (large_piece_.end < large_block_.end) return grey.push_if(true, large);
  large.groups()[0].unscanned = large.white_count = large.grey_groups = 0;
  table_.drop_from_index(large);
}

[[gnu::flatten]] inline void Tracer::blacken(SpanMarks& marks) {
  const bool is_shared = settings_.shared;
  const bool custom = heap::custom_pages.overlaps(marks.memory());
  const std::uint64_t grey_groups =
      is_shared ? shared(marks.grey_groups).exchange(0) : std::exchange(marks.grey_groups, 0);
  std::uint32_t count = 0;
  for_each_bit(grey_groups, [&](std::size_t index) {
    SpanMarks::Group& group = marks.groups()[index];
    const std::uint64_t white = shared(group.white).load();
    const std::uint64_t unscanned = is_shared ? shared(group.unscanned).fetch_and(white)
                                              : std::exchange(group.unscanned, white);
    for_each_run(unscanned & ~white, index * kWordBits, [&](Range slots) {
      const Range blocks =
          Range::sized(marks.start + slots.start * marks.slot_size, slots.size() * marks.slot_size);
      count += slots.size();
      if (marks.pointer_free) return;
      custom ? scan_part_of_block(blocks, blocks) : scan_soon(blocks);
    });
  });
  const std::uint32_t left =
      is_shared ? shared(marks.white_count) -= count : marks.white_count -= count;
  if (left == 0) table_.drop_from_index(marks);
}

// A list yields one block for each batch, and batches are slow to start. So this follows a grey
// block's plain pointers on through its size class, and turns a batchful grey. They are all scanned
// in earnest afterwards.
void Tracer::run_ahead(const SpanMarks* marks) {
  // Longer nodes fill a batch soon enough.
  constexpr std::size_t kLongestNode = 256;
  const std::size_t size = marks->slot_size;
  if (size > kLongestNode) return;
  const std::size_t group = std::countr_zero(marks->grey_groups);
  const std::uint64_t greys = marks->groups()[group].unscanned & ~marks->groups()[group].white;
  if (greys == 0) return;
  [[maybe_unused]] const sanitizer::RacyReads racy;
  const MarkTable::Index index = table_.index();
  const Range heap = table_.covered();
  Address block = marks->start + (group * kWordBits + std::countr_zero(greys)) * size;
  const SpanMarks* readable = nullptr;
  for (std::size_t steps = 0; block != 0 && steps < kBatch; ++steps) {
    if (marks != readable &&
        (marks->pointer_free || heap::custom_pages.overlaps(marks->memory()))) {
      return;
    }
    readable = marks;
    const std::span words(pointer_to<const Address>(std::exchange(block, 0)),
                          size / sizeof(Address));
    for (const Address word : words) {
      if (word - heap.start >= heap.size()) continue;
      const MarkTable::Entry entry = index.at(word);
      if (entry.unit().size_class != readable->size_class || !entry.is_white(word)) continue;
      const auto [slot, exact] = entry.divide(word);
      shade<false>(entry.marks(), slot);
      marks = &entry.marks();
      block = exact ? word : marks->start + slot * size;
      break;
    }
  }
}

bool Tracer::step() {
  // More makes a stop overshoot its deadline, and an idle tracer wait longer for its share.
  constexpr std::size_t kWorkPerStep = 32 * kKiB;
  // A batch with fewer hides too little of the time that memory takes.
  constexpr std::size_t kStarvedLines = 24;
  if (!large_piece_.empty()) scan_part_of_block(std::exchange(large_piece_, {}), large_block_);
  for (const std::size_t enough = work_ + kWorkPerStep; work_ < enough && large_piece_.empty();) {
    if (grey.size() == 0) {
      const bool starved = waiting_count_ < kStarvedLines;
      scan_waiting(waiting_count_);
      if (grey.size() == 0) return false;
      if (starved && !settings_.shared) run_ahead(&grey.front());
    }
    SpanMarks& marks = grey.pop();
    marks.size_class == heap::kLargeClass ? claim_piece(marks) : blacken(marks);
  }
  return true;
}

void Tracer::finish() {
  if (!large_piece_.empty()) scan_part_of_block(std::exchange(large_piece_, {}), large_block_);
  scan_waiting(waiting_count_);
}

// The span is read without its lock, and may be recycled as we look. Then its blocks are all new,
// their pages will be dirty, and all that matters is to stay inside `part`.
[[gnu::flatten]] void Tracer::rescan_span(const heap::Span& span, Range part) {
  const Range slots = span.slots_in(part).within({0, span.slots});
  const Range with_edges{part.start - kOverlap, part.end + kOverlap};
  const bool with_care = part.size() >= kSlice || heap::custom_pages.overlaps(with_edges);
  RangeJoiner joiner([&](Range run) {
    const Range blocks = span.slot_memory(run);
    if (blocks.within(part).empty()) return;
    with_care ? scan_part_of_block(blocks.within(part), blocks)
              : scan_soon(blocks.within(with_edges));
  });
  for_each_word(slots, [&](std::size_t group, std::uint64_t mask) {
    // A slot turns old only between scans, and quarantined only from live, so reading them in this
    // order misses none.
    std::uint64_t black = span.slots_between(group, State::kPinned, State::kNew);
    if (!settings_.only_new) {
      std::uint64_t old = span.slots_that_are(group, State::kOld);
      old |= span.slots_between(group, State::kQuarantined, State::kLeaked);
      black |= old & ~table_.unscanned(span, group);
    }
    for_each_run(black & mask, group * kWordBits, joiner);
  });
}

void Tracer::rescan(Range pages) {
  // So that the deadline is looked at even where spans have nothing to scan.
  constexpr std::size_t kWorkPerSpan = 256;
  for (Address at = pages.start; at < pages.end; work_ += kWorkPerSpan) {
    const heap::MapEntry entry = heap::page_map.at(at);
    Address end = align_down(at, heap::kUnitSize) + heap::kUnitSize;
    if (entry.has_span() && entry.span().size_class == heap::kLargeClass) {
      // Its record may be another block's by now, and so cannot say where this one ends.
      const auto goes_on = [&](heap::MapEntry next) {
        return next.has_span() && &next.span() == &entry.span();
      };
      while (end < pages.end && goes_on(heap::page_map.at(end))) end += heap::kUnitSize;
    }
    const Range part = pages.within({at, end});
    if (entry.has_span() && !entry.span().is_pointer_free()) rescan_span(entry.span(), part);
    at = part.end;
  }
}

}  // namespace gleaner::scanner
