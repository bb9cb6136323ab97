unit_sources += files(
  'json_trace_test.cpp',
  'trace_test.cpp',
)
