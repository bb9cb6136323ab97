// A shared object that is mapped among gleaner's own memory, without the dynamic loader.
//
// dlopen is not safe inside malloc, cannot run on the collector's thread, and would show the
// program a new library with symbols that replace its own. This takes no lock and shows nothing.
// The library gets no constructors and no thread-local storage, and only the imports that it is
// given.
#pragma once

#include <optional>
#include <string_view>

#include "lib/os/elf_image.h"

namespace gleaner::sampling {

// Gives the address of a function that the library needs, or of a stand-in.
using Importer = Address (*)(std::string_view name);

std::optional<os::ElfImage> load_privately(const char* path, Importer import);

}  // namespace gleaner::sampling
