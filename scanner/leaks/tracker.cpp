#include "scanner/leaks/tracker.h"

#include <algorithm>
#include <tuple>

namespace gleaner::leaks {
namespace {

using heap::State;
using Fate = Tracked::Fate;

State state_in(const heap::Span& span, Address block) {
  const std::optional<std::size_t> slot = span.slot_starting_at(block);
  return slot ? span.states()[*slot].get() : State::kFree;
}

State present_state(Address block) {
  for (;;) {
    if (const heap::LockedSpan span(block); span) return state_in(*span, block);
    // A dormant span may have been revived just now.
    const heap::MapEntry entry = heap::page_map.at(block);
    if (!entry.has_span()) return entry.is_dormant() ? State::kParked : State::kFree;
  }
}

Tracked start_tracking(const sampling::Sample& sample, const heap::Span& span) {
  const double blocks = static_cast<double>(heap::kCertain) /
                        static_cast<double>(heap::policy.chance_of_sample(span.slot_size));
  return {.block = sample.block(),
          .born = sample.born,
          .blocks = blocks,
          .bytes = blocks * static_cast<double>(sample.bytes),
          .samples = 1,
          .stack = sample.stack,
          .size_class = span.size_class,
          .fate = Fate::kUnproven,
          .indirect = false,
          .came_back = false};
}

auto kind_of(const Tracked& tracked) {
  return std::tuple(tracked.stack, tracked.size_class, tracked.fate, tracked.indirect,
                    tracked.came_back);
}

// Either block may answer for both, by the chance of its weight, which keeps estimates unbiased.
void absorb(Tracked& into, const Tracked& other) {
  into.blocks += other.blocks;
  if (static_cast<double>(heap::roll()) * into.blocks < other.blocks * heap::kCertain) {
    into.block = other.block;
  }
  into.bytes += other.bytes;
  into.samples += std::min(other.samples, UINT32_MAX - into.samples);
  into.born = std::min(into.born, other.born);
  sampling::release(other.stack);
}

}  // namespace

// One pass over the spans, the tracked blocks and the new samples, all in address order.
class Tracker::Ageing {
 public:
  Ageing(const Tracker& tracker, List& next)
      : tracker_(tracker), next_(next), earlier_(tracker.all()), fresh_(sampling::seal_samples()) {}

  std::uint64_t make_old(const heap::Span& span, std::size_t group) {
    if (group == 0) pass_by(span.start);
    const std::uint64_t sampled = span.make_old(group, fresh_.state);
    const std::uint64_t renewed = sampled | span.make_old(group, State::kNew);
    const auto is_among = [&](std::uint64_t slots, Address block) {
      const std::optional<std::size_t> slot = span.slot_starting_at(block);
      return slot && (slots & bit(*slot)) != 0;
    };
    take_below(
        span.slot_memory({0, std::min<std::size_t>((group + 1) * kWordBits, span.slots)}).end,
        [&](Tracked& tracked) {
          const bool reused = is_among(renewed, tracked.block);
          return tracker_.survives(tracked, reused ? State::kNew : state_in(span, tracked.block));
        },
        [&](const sampling::Sample& sample) {
          if (!is_among(sampled, sample.block()) || !next_.push(start_tracking(sample, span))) {
            sampling::release(sample.stack);
          }
        });
    return renewed;
  }

  // What is left below `end` lies in no span that was made old, and stays as it is.
  void pass_by(Address end) {
    take_below(
        end, [](const Tracked&) { return true; }, sampling::return_sample);
  }

 private:
  template <typename Survives, typename Adopt>
  void take_below(Address end, Survives survives, Adopt adopt) {
    for (;;) {
      const Address earlier = earlier_.empty() ? end : earlier_.front().block;
      const Address fresh = fresh_.samples.empty() ? end : fresh_.samples.front().block();
      if (std::min(earlier, fresh) >= end) return;
      if (earlier <= fresh) {
        Tracked& tracked = earlier_.front();
        earlier_ = earlier_.subspan(1);
        const bool kept = tracked.fate == Fate::kReclaimed || survives(tracked);
        if (!kept || !next_.push(tracked)) sampling::release(tracked.stack);
      } else {
        const sampling::Sample& sample = fresh_.samples.front();
        fresh_.samples = fresh_.samples.subspan(1);
        adopt(sample);
      }
    }
  }

  const Tracker& tracker_;
  List& next_;
  std::span<Tracked> earlier_;
  sampling::Sealed fresh_;
};

bool Tracker::survives(Tracked& tracked, State state) const {
  if (state == State::kLeaked || state == State::kParked) return true;
  if (state != State::kOld && state != State::kPinned) {
    if (tracked.is_lost()) on_freed_later_(tracked);
    return false;
  }
  if (tracked.is_lost()) {
    tracked.fate = Fate::kUnproven;
    tracked.came_back = true;
  }
  return true;
}

void Tracker::keep_if(FunctionRef<bool(Tracked&)> wanted) {
  List& list = lists_[turn_];
  std::size_t kept = 0;
  for (Tracked& tracked : list) {
    if (wanted(tracked)) {
      list[kept++] = tracked;
    } else {
      sampling::release(tracked.stack);
    }
  }
  list.truncate(kept);
}

bool Tracker::whiten(FunctionRef<bool(scanner::MarkTable::MakeOld)> whitening) {
  if (heap::policy.chance_per_byte.get() == 0) return whitening(scanner::MarkTable::kPlainAgeing);
  List& next = lists_[1 - turn_];
  next.clear();
  Ageing ageing(*this, next);
  const bool whole = whitening(
      [&](const heap::Span& span, std::size_t group) { return ageing.make_old(span, group); });
  ageing.pass_by(cpu::kAddressMask);
  turn_ = 1 - turn_;
  return whole;
}

void Tracker::judge(const scanner::MarkTable& table, bool confirmed) {
  keep_if([&](Tracked& tracked) {
    if (tracked.is_lost()) return true;
    const heap::LockedSpan span(tracked.block);
    const auto slot = span ? span->slot_starting_at(tracked.block) : std::nullopt;
    const State state = slot ? span->states()[*slot].get() : State::kFree;
    if (state != State::kOld && state != State::kPinned) return false;
    const bool white =
        state == State::kOld && (table.whites(*span, *slot / kWordBits) & bit(*slot)) != 0;
    tracked.fate = !white ? Fate::kReached : confirmed ? Fate::kCondemned : Fate::kUnproven;
    return true;
  });
}

void Tracker::settle(Fate fate) {
  std::size_t lost = 0;
  for (Tracked& tracked : all()) {
    if (tracked.fate == Fate::kCondemned) tracked.fate = fate;
    lost += tracked.is_lost() ? 1 : 0;
  }
  if (lost > merge_at_) merge_lost();
}

void Tracker::review_lost() {
  keep_if([&](Tracked& tracked) {
    return tracked.fate != Fate::kLost || survives(tracked, present_state(tracked.block));
  });
}

void Tracker::merge_lost() {
  constexpr std::size_t kFewOfAKind = 4;
  List& list = lists_[turn_];
  Tracked* const first =
      std::partition(list.begin(), list.end(), [](const Tracked& one) { return !one.is_lost(); });
  // By weight within a kind, so that the light are merged with the light.
  std::sort(first, list.end(), [](const Tracked& one, const Tracked& other) {
    return std::pair(kind_of(one), one.blocks) < std::pair(kind_of(other), other.blocks);
  });
  const std::size_t per_survivor = divide_up(list.end() - first, kMostLost / 2);
  Tracked* kept = first;
  for (Tracked* kind = first; kind != list.end();) {
    Tracked* const end = std::find_if(
        kind, list.end(), [&](const Tracked& one) { return kind_of(one) != kind_of(*kind); });
    const std::size_t step = std::clamp<std::size_t>((end - kind) / kFewOfAKind, 1, per_survivor);
    for (std::size_t index = 0; kind != end; ++kind, ++index) {
      if (index % step == 0) {
        *kept++ = *kind;
      } else {
        absorb(kept[-1], *kind);
      }
    }
  }
  merge_at_ = std::max<std::size_t>(kMostLost, 2 * (kept - first));
  list.truncate(kept - list.begin());
  std::ranges::sort(list, {}, &Tracked::block);
}

void Tracker::forget() {
  for (List& list : lists_) list.clear();
  merge_at_ = kMostLost;
}

}  // namespace gleaner::leaks
