# needs: libcli11-dev libelf-dev libfmt-dev libsimdjson-dev zlib1g-dev
executable('option-table', 'option_table.cpp', dependencies: core_dep)

configure_file(output: 'install_paths.h', configuration: {
  'GLEANER_BINDIR': '"@0@"'.format(get_option('prefix') / get_option('bindir')),
  'GLEANER_LIBDIR': '"@0@"'.format(get_option('prefix') / get_option('libdir'))})

command_sources = files(
  'arguments.cpp',
  'common/connection.cpp',
  'common/format.cpp',
  'common/input.cpp',
  'common/live.cpp',
  'common/log_line.cpp',
  'common/process.cpp',
  'common/progress.cpp',
  'common/silent_process.cpp',
  'doctor/doctor.cpp',
  'doctor/trial.cpp',
  'live/collect.cpp',
  'live/stats.cpp',
  'live/top.cpp',
  'main.cpp',
  'run/environment.cpp',
  'run/program.cpp',
  'run/run.cpp',
  'trace/advice.cpp',
  'trace/command.cpp',
  'trace/json_event.cpp',
  'trace/json_output.cpp',
  'trace/perfetto_output.cpp',
  'trace/read.cpp',
  'trace/run.cpp',
  'trace/summary.cpp',
  'trace/text_event.cpp',
  'trace/text_output.cpp',
)
command_dependencies = [core_dep, dependency('CLI11'), dependency('fmt'), dependency('simdjson'),
  dependency('libelf'), dependency('zlib')]
subdir('report')
