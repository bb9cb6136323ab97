# needs: libcli11-dev libfmt-dev libsimdjson-dev zlib1g-dev
executable('option-table', 'option_table.cpp', dependencies: core_dep)

command_sources = files(
  'common/connection.cpp',
  'common/format.cpp',
  'common/input.cpp',
  'common/live.cpp',
  'common/log_line.cpp',
  'common/process.cpp',
  'common/progress.cpp',
  'common/silent_process.cpp',
  'main.cpp',
)
command_dependencies = [core_dep, dependency('CLI11'), dependency('fmt'), dependency('simdjson'),
  dependency('zlib')]
subdir('report')
