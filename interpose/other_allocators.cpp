#include "interpose/other_allocators.h"

#include <link.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "interpose/export.h"
#include "lib/heap/layout.h"
#include "lib/os/elf_image.h"

namespace gleaner::interpose {
namespace {

// What the functions below do to a block of ours. Each takes at most two more words.
Address release(void* block, size_t, size_t) { return free(block), 0; }
Address measure(void* block, size_t, size_t) { return malloc_usable_size(block); }
Address resize(void* block, size_t size, size_t) { return address_of(realloc(block, size)); }
// mimalloc keeps a block of no bytes.
Address resize_array(void* block, size_t count, size_t size) {
  const bool empty = count == 0 || size == 0;
  return address_of(empty ? realloc(block, 1) : reallocarray(block, count, size));
}
Address resize_bytes(void* block, size_t size, size_t) { return resize_array(block, size, 1); }
Address resize_or_release(void* block, size_t size, size_t) {
  const Address moved = resize_bytes(block, size, 0);
  return moved != 0 ? moved : release(block, 0, 0);
}
Address fit(void* block, size_t size, size_t) {
  return size <= malloc_usable_size(block) ? address_of(block) : 0;
}

struct Row {
  const char* name;
  Address (*ours)(void* block, size_t, size_t);
  bool is_method = false;  // The block comes second.
};

// clang-format off
constexpr auto kRows = std::to_array<Row>({
    {"tc_free", release}, {"tc_cfree", release}, {"tc_free_sized", release},
    {"tc_delete", release}, {"tc_delete_nothrow", release}, {"tc_delete_sized", release},
    {"tc_delete_aligned", release}, {"tc_delete_aligned_nothrow", release},
    {"tc_delete_sized_aligned", release},
    {"tc_deletearray", release}, {"tc_deletearray_nothrow", release},
    {"tc_deletearray_sized", release}, {"tc_deletearray_aligned", release},
    {"tc_deletearray_aligned_nothrow", release}, {"tc_deletearray_sized_aligned", release},
    {"tc_realloc", resize}, {"tc_malloc_size", measure}, {"malloc_size", measure},
    {"_ZN22TCMallocImplementation16GetAllocatedSizeEPKv", measure, true},

    {"mi_free", release}, {"mi_cfree", release}, {"mi_free_size", release},
    {"mi_free_aligned", release}, {"mi_free_size_aligned", release},
    {"mi_realloc", resize_bytes}, {"mi_reallocn", resize_array}, {"mi_reallocarray", resize_array},
    {"mi_reallocf", resize_or_release}, {"reallocf", resize_or_release}, {"mi_expand", fit},
    {"mi_usable_size", measure}, {"mi_malloc_size", measure}, {"mi_malloc_usable_size", measure}});
// clang-format on

using Function = Address (*)(Address, Address, Address);

constinit std::array<Address, kRows.size()> originals{};
constinit Address their_free = 0;
constinit Address their_ownership = 0;

template <std::size_t kIndex>
Address send_to_owner(Address first, Address second, Address third) {
  const Address block = kRows[kIndex].is_method ? second : first;
  return heap::heap_range().contains(block)
             ? kRows[kIndex].ours(pointer_to(block), second, third)
             : reinterpret_cast<Function>(originals[kIndex])(first, second, third);
}

constexpr auto kReplacements = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array<Function, kRows.size()>{send_to_owner<kIndex>...};
}
(std::make_index_sequence<kRows.size()>());

Address replacement(std::size_t index) { return reinterpret_cast<Address>(kReplacements[index]); }

// Both what the loader has bound already, and what it will bind later.
void rebind_in(const os::ElfImage& image) {
  if (image.bias() == os::ElfImage::own().bias()) return;
  const Address lowest = std::ranges::min(originals, {}, [](Address at) { return at - 1; });
  const Range span{lowest, std::ranges::max(originals) + 1};
  image.for_each_data_word([&](Address& word) {
    if (!span.contains(word)) return;
    const std::size_t index = std::ranges::find(originals, word) - originals.begin();
    if (index == originals.size()) return;
    image.write_to(Range::sized(address_of(&word), sizeof word),
                   [&] { word = replacement(index); });
  });
  for (std::size_t index = 0; index < kRows.size(); ++index) {
    if (originals[index] != 0 && image.segment_at(originals[index]) != nullptr) {
      replace_definition(image, kRows[index].name, replacement(index));
    }
  }
}

}  // namespace

void meet_other_allocator() {
  for (const char* query : {"MallocExtension_GetOwnership", "mi_is_in_heap_region"}) {
    // One that does not define malloc has never shared its blocks with it.
    their_ownership = find_beside("malloc", query);
    if (their_ownership == 0) continue;
    their_free = find_beside(query, "free");
    for (std::size_t index = 0; index < kRows.size(); ++index) {
      originals[index] = find_beside(query, kRows[index].name);
    }
    const auto rebind = [](dl_phdr_info* object, size_t, void*) {
      rebind_in(os::ElfImage(object->dlpi_addr, {object->dlpi_phdr, object->dlpi_phnum}));
      return 0;
    };
    dl_iterate_phdr(rebind, nullptr);
    return;
  }
}

bool free_in_other_allocator(Address block) {
  // One answers with true and the other with its kOwned, and either is 1 in the lowest byte.
  if (their_free == 0 || reinterpret_cast<std::uint8_t (*)(Address)>(their_ownership)(block) != 1) {
    return false;
  }
  const int saved_errno = errno;
  reinterpret_cast<void (*)(Address)>(their_free)(block);
  errno = saved_errno;
  return true;
}

}  // namespace gleaner::interpose
