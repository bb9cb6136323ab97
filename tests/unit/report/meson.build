unit_sources += files(
  'trace_test.cpp',
)
