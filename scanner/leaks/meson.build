core_sources += files(
  'evidence.cpp',
  'examination.cpp',
  'growth.cpp',
  'history.cpp',
  'json_writer.cpp',
  'report.cpp',
  'report_file.cpp',
  'report_format.cpp',
  'sites.cpp',
  'tracker.cpp',
)
