unit_sources += files(
  'report_test.cpp',
  'sampler_test.cpp',
  'stacks_test.cpp',
)
