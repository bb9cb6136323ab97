# Linked against, and never loaded or installed. It has the library ask for the functions in
# pthread.c as glibc 2.17 offers them, which every later glibc honours too.
#
# The real libpthread is then loaded with us. Before glibc 2.34 that matters in itself: loading it
# later would replace our handler of signal 33, and C++ runtimes take our pthread_cancel as a sign
# that all of it is there.
old_versions = meson.current_source_dir() / 'pthread.map'
old_pthread = shared_library('pthread', 'pthread.c', soversion: 0,
  link_args: '-Wl,--version-script=' + old_versions, link_depends: old_versions)
