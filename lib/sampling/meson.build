# Only the header is used here. The library is loaded at run time: see unwinder.h.
# needs: libunwind-dev
cpp.has_header('libunwind.h', required: true)

core_sources += files(
  'exclusive.cpp',
  'loaded.cpp',
  'misuse.cpp',
  'modules.cpp',
  'private_library.cpp',
  'sampler.cpp',
  'stack_table.cpp',
  'unwinder.cpp',
  'unwinder_imports.cpp',
  'walker.cpp',
)
