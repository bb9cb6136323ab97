#include "lib/heap/span_records.h"

#include <algorithm>
#include <array>
#include <new>
#include <tuple>
#include <utility>

#include "lib/heap/metadata.h"
#include "lib/heap/span_pool.h"

namespace gleaner::heap {
namespace {

// The links between unused records lie in them, so those whose pages may be gone are listed here.
struct Retired {
  Address address : 56;
  Address size_class : 8;
};
constinit os::List<Retired> retired{kMaxUnits};

struct Stock {
  Span* unused = nullptr;
  Relaxed<std::size_t> unused_count;
  Relaxed<std::size_t> fewest_unused;  // Since the last release.
  Range retired;                       // Indices in the list.
};
constinit std::array<Stock, kClassCount> stocks;

std::size_t record_size(SizeClass size_class) {
  const std::size_t states = Span::state_count(size_class);
  return align_up(sizeof(Span) + states + (policy.quarantines ? states / 8 : 0), alignof(Span));
}

// Takes every unused record out of use, so that none is taken while its page is released.
void retire_all() {
  std::size_t kept = 0;
  for (SizeClass size_class = 1; size_class < kClassCount; ++size_class) {
    const os::Held held(pool_mutex(size_class));
    const Range left = std::exchange(stocks[size_class].retired, {});
    for (std::size_t index = left.start; index < left.end; ++index)
      retired[kept++] = retired[index];
  }
  retired.truncate(kept);
  for (SizeClass size_class = 1; size_class < kClassCount; ++size_class) {
    Stock& stock = stocks[size_class];
    Span* span = nullptr;
    {
      const os::Held held(pool_mutex(size_class));
      span = std::exchange(stock.unused, nullptr);
      stock.unused_count.set(0);
    }
    for (; span != nullptr; span = span->next) {
      std::ignore = retired.push({address_of(span), size_class});
    }
  }
}

void release_retired() {
  std::ranges::sort(retired, {}, [](Retired record) -> Address { return record.address; });
  RangeJoiner joiner([](Range run) {
    const Range pages = run.narrowed_to(kPageSize);
    if (!pages.empty()) os::advise(pages, MADV_DONTNEED);
  });
  for (const Retired record : retired) {
    joiner(Range::sized(record.address, record_size(record.size_class)));
  }
}

void return_retired() {
  // Records are taken from the end: the lowest first, so that few pages come back.
  std::ranges::sort(retired, {}, [](Retired record) {
    return std::pair<Address, Address>(Address{record.size_class}, ~Address{record.address});
  });
  std::size_t end = 0;
  for (SizeClass size_class = 1; size_class < kClassCount; ++size_class) {
    const std::size_t start = end;
    while (end < retired.size() && retired[end].size_class == size_class) ++end;
    const os::Held held(pool_mutex(size_class));
    stocks[size_class].retired = {start, end};
  }
}

}  // namespace

Span* take_record(SizeClass size_class) {
  Stock& stock = stocks[size_class];
  if (stock.unused != nullptr) {
    stock.unused_count.set(stock.unused_count.get() - 1);
    stock.fewest_unused.set(std::min(stock.fewest_unused.get(), stock.unused_count.get()));
    return std::exchange(stock.unused, stock.unused->next);
  }
  Span* span = nullptr;
  if (!stock.retired.empty()) {
    span = pointer_to<Span>(retired[--stock.retired.end].address);
  } else if (void* place = metadata.allocate(record_size(size_class)); place != nullptr) {
    span = new (place) Span;
  } else {
    return nullptr;
  }
  span->size_class = size_class;
  span->slots = kShapes[size_class].slots;
  return span;
}

void give_record(Span& span) {
  Stock& stock = stocks[span.size_class];
  span.next = std::exchange(stock.unused, &span);
  stock.unused_count.set(stock.unused_count.get() + 1);
}

void release_unused_records() {
  std::size_t idle_bytes = 0;
  for (SizeClass size_class = 1; size_class < kClassCount; ++size_class) {
    Stock& stock = stocks[size_class];
    idle_bytes += stock.fewest_unused.exchange(stock.unused_count.get()) * record_size(size_class);
  }
  // Less is not worth sorting every unused record.
  if (idle_bytes < kMiB) return;
  retire_all();
  release_retired();
  return_retired();
  for (Stock& stock : stocks) stock.fewest_unused.set(0);
}

}  // namespace gleaner::heap
