# Linked against, and never loaded or installed. It has the library ask for the functions in
# pthread.c as glibc 2.17 offers them, which every later glibc honours too.
#
# The real libpthread is then loaded with us. Before glibc 2.34 that matters in itself: loading it
# later would replace our handler of signal 33, and C++ runtimes take our pthread_cancel as a sign
# that all of it is there.
old_versions = configure_file(input: 'pthread.map.in', output: 'pthread.map',
  configuration: {'FIRST_VERSION': cpu == 'x86_64' ? '2.2.5' : '2.17'})
old_pthread = shared_library('pthread', 'pthread.c', soversion: 0,
  link_args: '-Wl,--version-script=' + meson.current_build_dir() / 'pthread.map',
  link_depends: old_versions)
