// From an address in one module to its function, file and line.
#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "tools/report/report.h"
#include "tools/report/symbols/module_files.h"
#include "tools/report/symbols/range_index.h"

namespace gleaner::tools::report {

class SourceMap {
 public:
  explicit SourceMap(ModuleFiles files);

  // The inlined functions, innermost first, and then the real one. Never empty.
  std::vector<SourcePlace> look_up(std::uint64_t address);

 private:
  // A function, or one inlined copy of one.
  struct Function {
    Dwarf_Die die;
    RangeIndex<Function*> inlined;
  };

  struct Unit {
    Dwarf_Die die;
    bool indexed = false;
    RangeIndex<Function*> functions;
  };

  void index_symbols(const ElfFile& file);
  void index_unit(Unit& unit);
  void index_children(Dwarf_Die parent, Unit& unit, Function* caller, const Dwarf_Die* scope);
  const std::string& name_of(Dwarf_Die function);
  std::string qualified_name(Dwarf_Die die);
  const std::string& demangled(const char* name);
  const std::string& source_path(Unit& unit, const char* name);
  SourcePlace call_site(Unit& unit, Dwarf_Die inlined);

  ModuleFiles files_;
  RangeIndex<const char*> symbols_;
  RangeIndex<Unit*> unit_at_;
  std::vector<std::unique_ptr<Unit>> units_;
  std::vector<std::unique_ptr<Function>> functions_;
  std::unordered_map<const void*, Dwarf_Die> scope_of_;  // The namespace or class around an entry.
  std::unordered_map<const void*, std::string> texts_;   // Names and paths, by their origin.
};

}  // namespace gleaner::tools::report
