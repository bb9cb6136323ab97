core_sources += files(
  'trace.cpp',
)
