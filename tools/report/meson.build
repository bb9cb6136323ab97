# needs: libdw-dev libprotozero-dev
subdir('page')
command_sources += files(
  'formats/folded.cpp',
  'formats/json.cpp',
  'formats/pprof.cpp',
  'formats/text.cpp',
  'merge.cpp',
  'output.cpp',
  'read.cpp',
  'report.cpp',
  'run.cpp',
  'suppress.cpp',
  'symbols/elf_file.cpp',
  'symbols/module_files.cpp',
  'symbols/source_map.cpp',
  'symbols/symbolise.cpp',
)
command_dependencies += dependency('libdw')
