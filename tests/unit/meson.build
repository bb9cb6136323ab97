# The folders mirror the sources.
unit_sources = files(
  'base/base_test.cpp',
  'config/options_test.cpp',
  'config/parse_test.cpp',
  'heap/allocator_test.cpp',
  'heap/fork_test.cpp',
  'heap/parts_test.cpp',
  'heap/release_test.cpp',
  'heap/settings_test.cpp',
  'main.cpp',
  'os/limits_test.cpp',
  'os/os_test.cpp',
  'scanner/call_effects_test.cpp',
  'scanner/careful_reader_test.cpp',
  'scanner/cycle_test.cpp',
  'scanner/decisions_test.cpp',
  'scanner/late_writes_test.cpp',
  'scanner/mark_test.cpp',
  'scanner/quiet_threads_test.cpp',
  'scanner/race_test.cpp',
  'scanner/threads_test.cpp',
  'scanner/uffd_test.cpp',
)
subdir('report')
subdir('sampling')

# Debian describes it only to CMake.
meson.get_compiler('cpp').has_header('doctest/doctest.h', required: true)
executable('unit-tests', unit_sources,
  dependencies: [core_dep, dependency('threads')])
