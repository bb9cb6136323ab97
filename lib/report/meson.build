configure_file(input: 'version.h.in', output: 'version.h',
  configuration: {'VERSION': meson.project_version()})

core_sources += files(
  'json_trace.cpp',
  'trace.cpp',
)
