# Black-box programs, never linked with gleaner. The compiler must not reason their calls away.
# needs: liburing-dev
opaque = ['-fno-builtin', '-U_FORTIFY_SOURCE', '-g1']
threads = dependency('threads')

executable('scenarios',
  'allocator.cpp',
  'async_io.cpp',
  'coroutines.cpp',
  'daemons.cpp',
  'growth.cpp',
  'interface.cpp',
  'interruptions.cpp',
  'kernel_pointers.cpp',
  'kernel_writes.cpp',
  'liburing.cpp',
  'page_sizes.cpp',
  'parking.cpp',
  'processes.cpp',
  'quarantine.cpp',
  'registers.cpp',
  'retention.cpp',
  'roots.cpp',
  'sandboxes.cpp',
  'scenario.cpp',
  'signals.cpp',
  'threads.cpp',
  'waits.cpp',
  cpu + '.cpp',
  include_directories: root_include,
  cpp_args: opaque,
  dependencies: [threads, dependency('liburing')],
  build_rpath: '$ORIGIN',
  export_dynamic: true,
  # Unoptimised, every store happens, although only the collector reads it.
  override_options: ['optimization=0'])

shared_module('plugin', 'plugin.c', c_args: opaque + ['-D_GNU_SOURCE'])
# Linked for an address of its own, as a prelinked library is.
shared_module('other_preload', 'other_preload.c', link_args: '-Wl,-Ttext-segment=0x10000000',
  c_args: opaque + ['-D_GNU_SOURCE', '-U_FILE_OFFSET_BITS'])
shared_module('static_tls', 'static_tls.c')
executable('reloader', 'reloader.c', c_args: opaque + ['-D_GNU_SOURCE'])
executable('own_malloc', 'own_malloc.c', c_args: opaque)
executable('mixing_user', 'mixing_user.c', c_args: opaque + ['-D_GNU_SOURCE'])
executable('jemalloc_user', 'jemalloc_user.c', c_args: opaque, dependencies: dependency('jemalloc'))
executable('jemalloc_new_user', 'jemalloc_new_user.cpp', cpp_args: opaque,
  dependencies: dependency('jemalloc'), override_options: ['optimization=0'])
