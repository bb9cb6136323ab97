# Preloaded in front of gleaner. The compiler must not turn its calls of malloc into others.
shared_module('skip_frees', 'skip_frees.cpp', 'plain_scan.cpp',
  include_directories: root_include, cpp_args: ['-fno-builtin'], link_args: ['-Wl,-z,now'])
executable('container_filter', 'container_filter.cpp')
