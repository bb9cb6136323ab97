# The folders mirror the sources.
unit_sources = files(
  'config/options_test.cpp',
  'config/parse_test.cpp',
  'main.cpp',
  'report/trace_test.cpp',
)

executable('unit-tests', unit_sources,
  dependencies: [core_dep, dependency('doctest'), dependency('threads')])
