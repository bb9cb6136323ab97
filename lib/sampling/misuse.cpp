#include "lib/sampling/misuse.h"

#include <algorithm>
#include <optional>

#include "lib/os/table.h"

namespace gleaner::sampling {
namespace {

constinit os::List<Misuse> listed{2 * kMostMisuseStacks};

Misuse* find(MisuseKind kind, StackId stack) {
  Misuse* found = std::ranges::find_if(
      listed, [&](const Misuse& known) { return known.kind == kind && known.stack == stack; });
  return found != listed.end() ? found : nullptr;
}

}  // namespace

std::uint64_t record_misuse(MisuseKind kind, std::size_t size, StackId stack) {
  std::uint64_t count = 1;
  run_exclusively([&](const Exclusive&) {
    if (listed.size() >= kMostMisuseStacks && find(kind, stack) == nullptr) {
      stack = StackId::kUnknown;
    }
    if (Misuse* known = find(kind, stack); known != nullptr) {
      count = ++known->count;
    } else if (listed.push({kind, stack, size, 1})) {
      hold(stack);
    }
  });
  return count;
}

void for_each_misuse(FunctionRef<void(const Misuse&)> visit) {
  // The visitor may be slow, so it runs without the lock.
  for (std::size_t index = 0;; ++index) {
    std::optional<Misuse> copy;
    run_exclusively([&](const Exclusive&) {
      if (index < listed.size()) copy = listed[index];
    });
    if (!copy) return;
    visit(*copy);
  }
}

void forget_misuse() { listed.clear(); }

}  // namespace gleaner::sampling
