# What is installed beside the library, the command and the header.
summary_line = 'a drop-in malloc that takes leaks out of memory'

# The linker would drop the library from a program that allocates only through other libraries.
import('pkgconfig').generate(name: 'gleaner', description: summary_line,
  libraries: ['-L${libdir}', '-Wl,--push-state,--no-as-needed,-lgleaner,--pop-state', '-lgleaner'])

install_data('completion.bash', rename: 'gleaner',
  install_dir: get_option('datadir') / 'bash-completion/completions')

manual_page = find_program('manual_page.py')
# This page is made by running the command.
if not meson.is_cross_build()
  custom_target(output: 'gleaner.1', input: '../docs/command.md', capture: true,
    command: [manual_page, 'gleaner', '1', meson.project_version(),
      'run programs on gleaner, and tell what they leak', '@INPUT@', '--command', command],
    install: true, install_dir: get_option('mandir') / 'man1')
endif
custom_target(output: 'libgleaner.8', input: ['../docs/options.md', '../docs/promises.md'],
  capture: true,
  command: [manual_page, 'libgleaner', '8', meson.project_version(), summary_line, '@INPUT@'],
  install: true, install_dir: get_option('mandir') / 'man8')

install_subdir('../docs', strip_directory: true, install_dir: get_option('datadir') / 'doc/gleaner')
