#include "lib/sampling/unwinder.h"

#include <libunwind.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <optional>

#include "lib/base/relaxed.h"
#include "lib/base/text.h"
#include "lib/sampling/checked_memory.h"
#include "lib/sampling/modules.h"
#include "lib/sampling/private_library.h"
#include "lib/sampling/unwinder_imports.h"

namespace gleaner::sampling {
namespace {

struct Library {
  unw_addr_space_t (*create_space)(unw_accessors_t*, int);
  int (*start)(unw_cursor_t*, unw_addr_space_t, void*);
  int (*step)(unw_cursor_t*);
  int (*get_register)(unw_cursor_t*, unw_regnum_t, unw_word_t*);
  int (*search_table)(unw_addr_space_t, unw_word_t, void* table, unw_proc_info_t*, int, void*);
  unw_addr_space_t space;   // A new one caches nothing, as it must not: a dlclose frees addresses.
  std::size_t table_field;  // See TableDescription.
};
constinit Library library{};
constinit std::optional<std::string_view> load_result;
// Relaxed, since it guards no data. It is set before the system call that installs the filter.
constinit Relaxed<bool> loading_is_forbidden;

// The start of .eh_frame_hdr, in the only encodings that linkers use.
struct TableHeader {
  static constexpr std::array<std::uint8_t, 4> kUsualForm{1, 0x1b, 0x03, 0x3b};

  std::array<std::uint8_t, 4> form;
  std::int32_t frames;
  std::uint32_t count;
};

// The library at hand may be older or newer than our header, and two structures have changed under
// one soname.

// unw_dyn_info_t. Newer versions have one more word before the table's fields, so both are tried.
struct TableDescription {
  static constexpr std::array<std::size_t, 2> kFirstFields{1, 0};

  TableDescription(Address tables, std::uint32_t entries, std::size_t first_field) {
    const unw_dyn_remote_table_info_t table{.name_ptr = 0,
                                            .segbase = tables,
                                            .table_len = entries,  // In words, and each is one.
                                            .table_data = tables + sizeof(TableHeader)};
    std::memcpy(&rest[first_field], &table, sizeof table);
  }

  std::array<Address, 2> links{};
  Range code{0, ~Address{0}};
  Address global_pointer = 0;
  std::int32_t format = UNW_INFO_FORMAT_REMOTE_TABLE;
  std::array<Address, 8> rest{};
};
static_assert(offsetof(TableDescription, format) == offsetof(unw_dyn_info_t, format));

// unw_accessors_t. Version 1.8 copies three more callbacks, and calls those that are not null.
struct Callbacks {
  unw_accessors_t known;
  std::array<Address, 8> later;
};

// One step, as libunwind's callbacks see it.
class Lesson {
 public:
  Lesson(Address instruction, Address tables) : instruction_(instruction), tables_(tables) {}

  FrameRule take() {
    unw_cursor_t cursor;
    if (library.start(&cursor, library.space, this) != 0 || library.step(&cursor) <= 0) {
      return lacks_table_ ? kByFramePointer : FrameRule{};
    }
    const auto result = [&](Address number, FrameRule::Sum& sum) {
      unw_word_t word = 0;
      return library.get_register(&cursor, static_cast<int>(number), &word) == 0 &&
             parse(word, sum);
    };
    if (!result(cpu::kDwarfReturnAddress, rule_.instruction) ||
        !result(cpu::kDwarfNumbers.stack, rule_.stack) ||
        !result(cpu::kDwarfNumbers.base, rule_.base) ||
        rule_.instruction.value < FrameRule::kFirstLoad) {
      return {};
    }
    const FrameRule::Sum place = rule_.loads[rule_.instruction.value - FrameRule::kFirstLoad];
    const bool called = cpu::is_saved_by_call(place.value == rule_.stack.value
                                                  ? std::optional(place.offset - rule_.stack.offset)
                                                  : std::nullopt);
    rule_.kind = called ? FrameRule::Kind::kCall : FrameRule::Kind::kSignal;
    return rule_;
  }

  static unw_accessors_t callbacks() {
    unw_accessors_t table{};
    table.find_proc_info = [](unw_addr_space_t, unw_word_t at, unw_proc_info_t* info, int whole,
                              void* self) { return of(self).find(at, info, whole); };
    table.put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {};
    table.get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) {
      return -UNW_ENOINFO;
    };
    table.access_mem = [](unw_addr_space_t, unw_word_t at, unw_word_t* word, int writes,
                          void* self) {
      return writes == 0 && of(self).load(at, *word) ? 0 : -UNW_EINVAL;
    };
    table.access_reg = [](unw_addr_space_t, unw_regnum_t number, unw_word_t* word, int writes,
                          void* self) {
      return writes == 0 && of(self).read_register(number, *word) ? 0 : -UNW_EBADREG;
    };
    table.access_fpreg = [](unw_addr_space_t, unw_regnum_t, unw_fpreg_t*, int, void*) {
      return -UNW_EBADREG;
    };
    return table;
  }

 private:
  // Symbols lie far apart, where no address can be, so that sums of them can be told apart.
  static constexpr unsigned kSymbolShift = 40;
  static constexpr Address kFirstSymbol = Address{0x4100} << 48;
  // A table may hold an expression that loops for ever. The largest functions need a tenth of this.
  static constexpr int kMostLoads = 1'000'000;

  static Lesson& of(void* self) { return *static_cast<Lesson*>(self); }
  static Address symbol(Address value) { return kFirstSymbol + (value << kSymbolShift); }

  bool parse(Address word, FrameRule::Sum& sum) const {
    const Address value = (word + FrameRule::kLargestOffset - kFirstSymbol) >> kSymbolShift;
    const auto offset = static_cast<std::int64_t>(word - symbol(value));
    if (value >= FrameRule::kFirstLoad + rule_.load_count || offset > FrameRule::kLargestOffset) {
      return false;
    }
    sum = {static_cast<std::uint32_t>(value), static_cast<std::int32_t>(offset)};
    return true;
  }

  bool read_register(Address number, unw_word_t& word) const {
    if (number == cpu::kDwarfNumbers.instruction) {
      word = instruction_;
      return true;
    }
    word = symbol(number == cpu::kDwarfNumbers.stack ? FrameRule::kStack : FrameRule::kBase);
    return number == cpu::kDwarfNumbers.stack || number == cpu::kDwarfNumbers.base;
  }

  bool load(Address address, unw_word_t& word) {
    if (++loads_ > kMostLoads) return false;
    FrameRule::Sum place{};
    if (!parse(address, place)) {
      const std::optional<Address> found = memory_.read(address);
      word = found.value_or(0);
      return found.has_value();
    }
    std::size_t index = 0;
    while (index < rule_.load_count &&
           (rule_.loads[index].value != place.value || rule_.loads[index].offset != place.offset)) {
      ++index;
    }
    if (index == FrameRule::kMostLoads) return false;
    if (index == rule_.load_count) rule_.loads[rule_.load_count++] = place;
    word = symbol(FrameRule::kFirstLoad + index);
    return true;
  }

  int find(Address instruction, unw_proc_info_t* info, int whole) {
    int result = -UNW_ENOINFO;
    const auto header = memory_.read<TableHeader>(tables_);
    if (header && header->form == TableHeader::kUsualForm) {
      TableDescription table(tables_, header->count, library.table_field);
      result = library.search_table(library.space, instruction, &table, info, whole, this);
    }
    lacks_table_ = result == -UNW_ENOINFO;
    // That answer would set libunwind guessing.
    return lacks_table_ ? -UNW_EINVAL : result;
  }

  Address instruction_;
  Address tables_;
  FrameRule rule_{};
  CheckedMemory memory_;
  int loads_ = 0;
  bool lacks_table_ = false;
};

template <typename Function>
bool bind(const os::ElfImage& image, std::string_view name, Function*& function) {
  const Elf64_Sym* symbol =
      image.default_definition((Text() << cpu::kUnwinderPrefix << name).c_str());
  if (symbol == nullptr) return false;
  function = reinterpret_cast<Function*>(image.bias() + symbol->st_value);
  return true;
}

bool load_from(const Exclusive& exclusive, std::string_view folder) {
  const auto image =
      load_privately((Text() << folder << cpu::kUnwinderFile).c_str(), import_for_unwinder);
  if (!image || !bind(*image, "create_addr_space", library.create_space) ||
      !bind(*image, "init_remote", library.start) || !bind(*image, "step", library.step) ||
      !bind(*image, "get_reg", library.get_register) ||
      !bind(*image, "dwarf_search_unwind_table", library.search_table)) {
    return false;
  }
  Callbacks callbacks{.known = Lesson::callbacks(), .later = {}};
  if (!call_unwinder(exclusive,
                     [&] { library.space = library.create_space(&callbacks.known, 0); })) {
    return false;
  }
  // A version that needs what it has not been given shows it here.
  const Address known = exclusive.caller.instruction;
  CheckedMemory memory;
  const std::optional<Placement> own = locate(exclusive, known, memory);
  if (!own) return false;
  for (const std::size_t field : TableDescription::kFirstFields) {
    library.table_field = field;
    if (learn_rule(exclusive, known, own->unwind_tables).kind == FrameRule::Kind::kCall)
      return true;
  }
  return false;
}

std::string_view load(const Exclusive& exclusive) {
  CheckedMemory memory;
  const std::optional<Placement> own = locate(exclusive, exclusive.caller.instruction, memory);
  if (!own) return "the loader does not list gleaner";
  if (loading_is_forbidden.get()) return "a seccomp filter forbids loading libunwind";
  // Beside gleaner comes first, so that the two can be copied into a container together.
  std::string_view beside = module_at(own->module).path();
  beside.remove_suffix(beside.size() - (beside.rfind('/') + 1));
  for (const std::string_view folder : std::array<std::string_view, 5>{
           beside, cpu::kMultiarchFolder, "/usr/lib64/", "/usr/lib/", "/usr/local/lib/"}) {
    if (folder.starts_with('/') && load_from(exclusive, folder)) return {};
  }
  return "libunwind cannot be loaded; install it (Debian: libunwind8)";
}

}  // namespace

std::string_view load_unwinder(const Exclusive& exclusive) {
  if (!load_result) load_result = load(exclusive);
  return *load_result;
}

bool has_unwinder(const Exclusive&) { return load_result && load_result->empty(); }

void forbid_loading_unwinder() { loading_is_forbidden.set(true); }

FrameRule learn_rule(const Exclusive& exclusive, Address instruction, Address tables) {
  FrameRule rule{};
  return call_unwinder(exclusive, [&] { rule = Lesson(instruction, tables).take(); }) ? rule
                                                                                      : FrameRule{};
}

}  // namespace gleaner::sampling
