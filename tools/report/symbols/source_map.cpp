#include "tools/report/symbols/source_map.h"

#include <cxxabi.h>
#include <dwarf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <tuple>

#include "tools/common/format.h"
#include "tools/report/symbols/elf_file.h"

namespace gleaner::tools::report {
namespace {

bool is_mangled(const char* name) { return name != nullptr && std::strncmp(name, "_Z", 2) == 0; }

const char* text_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

const char* mangled_name(Dwarf_Die& die) {
  const char* name = text_attribute(die, DW_AT_linkage_name);
  if (name == nullptr) name = text_attribute(die, DW_AT_MIPS_linkage_name);
  return is_mangled(name) ? name : nullptr;
}

std::optional<Dwarf_Word> number_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  if (dwarf_formudata(dwarf_attr(&die, name, &attribute), &value) != 0) return std::nullopt;
  return value;
}

// Follows a copy to its original and a definition to its declaration, which has the scope.
Dwarf_Die declaration_of(Dwarf_Die die) {
  for (const unsigned link : {DW_AT_abstract_origin, DW_AT_abstract_origin, DW_AT_specification}) {
    Dwarf_Attribute attribute;
    Dwarf_Die target;
    if (dwarf_formref_die(dwarf_attr(&die, link, &attribute), &target) != nullptr) die = target;
  }
  return die;
}

template <typename Value>
void add_ranges(RangeIndex<Value>& index, Dwarf_Die& die, Value value) {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (std::ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;) {
    // Linkers move the code that they discard to 0 or 1, where it would cover real code.
    if (start > 1) index.add(start, end, value);
  }
}

}  // namespace

SourceMap::SourceMap(ModuleFiles files) : files_(std::move(files)) {
  if (files_.binary && files_.binary != files_.debug) index_symbols(*files_.binary);
  if (!files_.debug) return;
  index_symbols(*files_.debug);
  // Not by .debug_aranges, which clang leaves out.
  Dwarf* dwarf = files_.debug->dwarf();
  Dwarf_Die die;
  for (Dwarf_CU* unit = nullptr;
       dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &die, nullptr) == 0;) {
    units_.push_back(std::make_unique<Unit>());
    units_.back()->die = die;
    add_ranges(unit_at_, die, units_.back().get());
  }
}

// A symbol names only the bytes that it covers. In a stripped file, the nearest one before an
// address is mostly some other function.
void SourceMap::index_symbols(const ElfFile& file) {
  std::vector<Symbol> symbols = file.functions();
  // Of several names for one function the last wins, and that should be the public one.
  std::ranges::stable_sort(symbols, {}, [](const Symbol& symbol) {
    return std::tuple(symbol.is_global, symbol.name[0] != '_');
  });
  for (const Symbol& symbol : symbols) symbols_.add(symbol.start, symbol.end, symbol.name);
}

void SourceMap::index_unit(Unit& unit) {
  std::uint8_t type = 0;
  Dwarf_Die split{};
  dwarf_cu_info(unit.die.cu, nullptr, &type, nullptr, nullptr, nullptr, nullptr, nullptr);
  if (type == DW_UT_skeleton) {  // The rest is in a .dwo file.
    dwarf_cu_info(unit.die.cu, nullptr, nullptr, nullptr, &split, nullptr, nullptr, nullptr);
  }
  index_children(split.addr != nullptr ? split : unit.die, unit, nullptr, nullptr);
  unit.indexed = true;
}

void SourceMap::index_children(Dwarf_Die parent, Unit& unit, Function* caller,
                               const Dwarf_Die* scope) {
  Dwarf_Die die;
  for (int end = dwarf_child(&parent, &die); end == 0; end = dwarf_siblingof(&die, &die)) {
    const int tag = dwarf_tag(&die);
    if (tag == DW_TAG_lexical_block) {
      index_children(die, unit, caller, scope);
    } else if (tag == DW_TAG_inlined_subroutine && caller != nullptr) {
      Function* copy = functions_.emplace_back(new Function{die, {}}).get();
      add_ranges(caller->inlined, die, copy);
      index_children(die, unit, copy, scope);
    } else if (tag == DW_TAG_subprogram || tag == DW_TAG_namespace || tag == DW_TAG_class_type ||
               tag == DW_TAG_structure_type || tag == DW_TAG_union_type || tag == DW_TAG_module) {
      const bool is_function = tag == DW_TAG_subprogram;
      if (scope != nullptr && !(is_function && dwarf_hasattr(&die, DW_AT_linkage_name) != 0)) {
        scope_of_.emplace(die.addr, *scope);
      }
      Function* function = nullptr;
      if (dwarf_hasattr(&die, DW_AT_low_pc) != 0 || dwarf_hasattr(&die, DW_AT_ranges) != 0) {
        function = functions_.emplace_back(new Function{die, {}}).get();
        add_ranges(unit.functions, die, function);
      }
      if (!is_function || dwarf_hasattr(&die, DW_AT_declaration) == 0) {
        index_children(die, unit, function, &die);
      }
    }
  }
}

const std::string& SourceMap::demangled(const char* name) {
  const auto [entry, is_new] = texts_.try_emplace(name);
  if (is_new) {
    const std::string plain(name, std::strcspn(name, "@"));  // Without the symbol's version.
    // Only if mangled, or a C function `f` would come out as the type `float`.
    char* text =
        is_mangled(name) ? abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr) : nullptr;
    const std::string_view whole = text != nullptr ? text : plain.c_str();
    entry->second = terminal_safe(whole.substr(0, whole.find(" [clone .")));
    std::free(text);
  }
  return entry->second;
}

// GCC gives no mangled name to lambdas and other functions that are private to their file.
std::string SourceMap::qualified_name(Dwarf_Die die) {
  if (const char* mangled = mangled_name(die)) return demangled(mangled);
  const char* own = dwarf_diename(&die);
  if (own == nullptr) {
    own = dwarf_tag(&die) == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed}";
  }
  const auto scope = scope_of_.extract(declaration_of(die).addr);
  if (!scope) return terminal_safe(own);
  // The entry is out of the table meanwhile, so that a damaged file cannot make this loop.
  std::string name = qualified_name(scope.mapped()) + "::" + terminal_safe(own);
  scope_of_.emplace(scope.key(), scope.mapped());
  return name;
}

const std::string& SourceMap::name_of(Dwarf_Die function) {
  if (const char* mangled = mangled_name(function)) return demangled(mangled);
  std::string& name = texts_[declaration_of(function).addr];
  if (name.empty() && dwarf_diename(&function) != nullptr) name = qualified_name(function);
  return name;
}

const std::string& SourceMap::source_path(Unit& unit, const char* name) {
  const auto [entry, is_new] = texts_.try_emplace(name);
  if (is_new && name != nullptr) {
    const char* directory = text_attribute(unit.die, DW_AT_comp_dir);
    // libdw has put the directory before some names already, which only shows if it is absolute.
    const std::filesystem::path base = directory != nullptr && *directory == '/' ? directory : "";
    entry->second = terminal_safe((base / name).lexically_normal().string());
  }
  return entry->second;
}

SourcePlace SourceMap::call_site(Unit& unit, Dwarf_Die inlined) {
  const std::optional<Dwarf_Word> file = number_attribute(inlined, DW_AT_call_file);
  Dwarf_Files* files = nullptr;
  if (!file || dwarf_getsrcfiles(&unit.die, &files, nullptr) != 0) return {};
  return {"", source_path(unit, dwarf_filesrc(files, *file, nullptr, nullptr)),
          static_cast<std::uint32_t>(number_attribute(inlined, DW_AT_call_line).value_or(0))};
}

std::vector<SourcePlace> SourceMap::look_up(std::uint64_t address) {
  std::vector<SourcePlace> places(1);  // Outermost first, until the end.
  const char* const* symbol = symbols_.find(address);
  if (symbol != nullptr) places[0].function = demangled(*symbol);
  Unit* const* found = unit_at_.find(address);
  if (found == nullptr) return places;
  Unit& unit = **found;
  if (!unit.indexed) index_unit(unit);

  if (Function* const* function = unit.functions.find(address)) {
    // A mangled symbol has the parameters. A plain one may be an alias or have a suffix.
    Dwarf_Die die = (*function)->die;
    if (symbol == nullptr || !is_mangled(*symbol) || mangled_name(die) != nullptr) {
      if (const std::string& name = name_of(die); !name.empty()) places[0].function = name;
    }
    while ((function = (*function)->inlined.find(address)) != nullptr) {
      SourcePlace call = call_site(unit, (*function)->die);
      call.function = std::move(places.back().function);
      places.back() = std::move(call);
      places.push_back({name_of((*function)->die), "", 0});
    }
  }
  Dwarf_Line* line = dwarf_getsrc_die(&unit.die, address);
  Dwarf_Addr line_start = 0;
  int number = 0;
  // For code that has no lines, libdw may give the last one of the function before it.
  if (dwarf_lineaddr(line, &line_start) == 0 && dwarf_lineno(line, &number) == 0 &&
      (symbol == nullptr || symbols_.find(line_start) == symbol)) {
    places.back().file = source_path(unit, dwarf_linesrc(line, nullptr, nullptr));
    places.back().line = number;
  }
  std::ranges::reverse(places);
  return places;
}

}  // namespace gleaner::tools::report
