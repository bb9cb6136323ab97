# Built as a distribution would, so without frame pointers. Their calls must stay calls.
as_shipped = ['-fomit-frame-pointer', '-fno-optimize-sibling-calls', '-fno-builtin',
  '-U_FORTIFY_SOURCE', '-g1']

executable('leak-sites', 'cases.cpp', 'hazards.cpp', 'leaks.cpp', 'processes.cpp',
  include_directories: root_include,
  cpp_args: as_shipped,
  dependencies: dependency('threads'),
  build_rpath: '$ORIGIN')

# Alike but for one name, so that the second is loaded at the addresses of the first.
foreach name : ['first', 'other']
  shared_module(name + '_plugin', 'plugin.c', c_args: as_shipped + ['-DLEAK=leak_in_' + name])
endforeach
