#include "scanner/mark/verifier.h"

#include <cstring>
#include <tuple>

#include "lib/heap/page_set.h"
#include "lib/os/log.h"
#include "lib/os/signals.h"
#include "scanner/mark/chance.h"
#include "scanner/mark/exactness.h"

namespace gleaner::scanner {
namespace {

using heap::State;

// One bit for each 16 bytes of the heap.
constinit os::Table<std::uint64_t> visited{os::kMaxHeapBytes / heap::kMinAlignment / kWordBits};
constinit os::List<Range> to_scan{std::size_t{1} << 30};

bool may_pass_for_chance(Address pointer, Address at, Range memory) {
  const bool plain =
      at % sizeof at == 0 && at + sizeof at <= memory.end && *pointer_to<Address>(at) == pointer;
  return !missed_pointer_does_harm && !plain &&
         pointer - heap::block_around(pointer).start >= kShallow;
}

class Verifier {
 public:
  explicit Verifier(const MarkTable& table) : table_(table) {}

  void scan(Range memory) {
    for (Address at = memory.start; at + cpu::kPointerBytes <= memory.end; ++at) {
      std::uint32_t low = 0;
      std::uint16_t high = 0;
      std::memcpy(&low, pointer_to(at), sizeof low);
      std::memcpy(&high, pointer_to(at + sizeof low), sizeof high);
      const Address pointer = (Address{high} << 32 | low) & cpu::kAddressMask;
      if (heap_.contains(pointer) && !may_pass_for_chance(pointer, at, memory)) visit(pointer);
    }
  }

  Address finish() {
    while (missed_ == 0 && to_scan.size() > 0) {
      const Range block = to_scan[to_scan.size() - 1];
      to_scan.truncate(to_scan.size() - 1);
      if (block.size() < kMiB && !heap::custom_pages.overlaps(block)) {
        scan(block);
        continue;
      }
      const auto scan_copy = [&](Range copy) { scan(copy); };
      roots::CarefulReader reader(scan_copy);
      reader.read_used_pages(block, roots::Backing::kAnonymous, true);
      reader.finish();
    }
    return missed_;
  }

 private:
  void visit(Address pointer) {
    const Range block = heap::block_around(pointer);
    if (block.empty()) return;
    const heap::Span& span = heap::page_map.at(pointer).span();
    const std::size_t slot = (block.start - span.start) / span.slot_size;
    const State state = span.states()[slot].get();
    if (!heap::is_live(state) && !heap::is_quarantined(state) && state != State::kLeaked) return;
    const std::size_t index = (block.start - heap_.start) / heap::kMinAlignment;
    if ((visited[index / kWordBits] & bit(index)) != 0) return;
    visited[index / kWordBits] |= bit(index);
    const bool white = (table_.whites(span, slot / kWordBits) & bit(slot)) != 0;
    // Junk that was scanned before the block existed, such as half of an old pointer, is no miss.
    if (white && pointer != block.start && table_.at(pointer).marks().whitened_late) {
      visited[index / kWordBits] &= ~bit(index);
      return;
    }
    if (white && !heap::is_new(state)) missed_ = block.start;
    if (!span.is_pointer_free()) std::ignore = to_scan.push(block);
  }

  const MarkTable& table_;
  Range heap_ = heap::heap_range();
  Address missed_ = 0;
};

}  // namespace

Address find_missed_block(const MarkTable& table, FunctionRef<void(roots::Scan)> scan_roots) {
  const Range heap = heap::heap_range();
  if (!visited.ensure(heap.size() / heap::kMinAlignment / kWordBits)) return 0;
  visited.wipe();
  to_scan.clear();
  Verifier verifier(table);
  scan_roots([&](Range memory) { verifier.scan(memory); });
  return verifier.finish();
}

void abort_on_missed_block(const MarkTable& table, FunctionRef<void(roots::Scan)> scan_roots) {
  const Address missed = find_missed_block(table, scan_roots);
  if (missed == 0) return;
  os::warn(Text() << "GLEANER_VERIFY: the mark missed the reachable block " << Hex{missed});
  const os::SignalAction fatal;
  os::swap_action(SIGABRT, &fatal, nullptr);
  os::change_mask(SIG_UNBLOCK, os::signal_bit(SIGABRT));
  os::call(SYS_tgkill, os::process_id(), os::thread_id(), SIGABRT);
}

}  // namespace gleaner::scanner
