// Finds the address range that holds an address. libdw's own look-ups read a whole table each time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace gleaner::tools::report {

template <typename Value>
class RangeIndex {
 public:
  void add(std::uint64_t start, std::uint64_t end, const Value& value) {
    if (start < end) ranges_.push_back({start, end, end, value});
    sorted_ = false;
  }

  // Of the ranges that hold the address, the one that starts last, and of those the last added.
  // Null if the address lies between ranges.
  Value* find(std::uint64_t address) {
    if (!sorted_) sort();
    auto range = std::ranges::upper_bound(ranges_, address, {}, &Range::start);
    while (range != ranges_.begin() && address < std::prev(range)->furthest_end) {
      --range;
      if (address < range->end) return &range->value;
    }
    return nullptr;
  }

 private:
  struct Range {
    std::uint64_t start;
    std::uint64_t end;
    std::uint64_t furthest_end;  // Of this range and all before it.
    Value value;
  };

  void sort() {
    std::ranges::stable_sort(ranges_, {}, &Range::start);
    std::uint64_t furthest = 0;
    for (Range& range : ranges_) range.furthest_end = furthest = std::max(furthest, range.end);
    sorted_ = true;
  }

  std::vector<Range> ranges_;
  bool sorted_ = true;
};

}  // namespace gleaner::tools::report
