project('gleaner', 'c', 'cpp',
  version: '0.4.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'c_std=gnu17', 'optimization=2', 'debug=true', 'warning_level=2'])

cpp = meson.get_compiler('cpp')
cpu = host_machine.cpu_family()
root_include = include_directories('.', 'include')

# The library runs before main and inside other people's locks, with nothing but glibc beside it.
library_args = ['-fno-exceptions', '-fno-rtti', '-fno-threadsafe-statics', '-fno-plt',
  '-fasynchronous-unwind-tables', '-ftls-model=initial-exec', '-U_FORTIFY_SOURCE',
  '-U_FILE_OFFSET_BITS']

core_sources = []
subdir('lib')
subdir('scanner')
subdir('interpose')
subdir('packaging/glibc')

# Everything but the exported symbols, so that unit tests reach it without being preloaded.
core = static_library('gleaner-core', core_sources,
  include_directories: root_include, cpp_args: library_args,
  gnu_symbol_visibility: 'inlineshidden', pic: true)
core_dep = declare_dependency(link_with: core, include_directories: root_include)

# Linked as C, so that nothing of libstdc++ can slip in. Bound at load, since the loader's lazy
# binding cannot run on our threads, and never unloaded.
export_map = meson.current_source_dir() / 'interpose/exports.map'
libgleaner = shared_library('gleaner', interpose_sources,
  dependencies: core_dep, cpp_args: library_args,
  gnu_symbol_visibility: 'inlineshidden', link_language: 'c', link_depends: [export_map, old_pthread],
  link_args: ['-Wl,--version-script=' + export_map, '-Wl,-z,now,-z,relro,-z,nodelete', '-static-libgcc',
    old_pthread.full_path()],
  install: true)
install_headers('include/gleaner.h')

# Declared here, so that it is built beside the library.
subdir('tools')
# Clang and GCC give one of fmt 9's templates different names, and GCC built the system's libfmt.
command_args = cpp.get_id() == 'clang' ? ['-DFMT_HEADER_ONLY'] : []
command = executable('gleaner', command_sources, dependencies: command_dependencies,
  cpp_args: command_args, install: true)
subdir('packaging')

if get_option('tests')
  subdir('tests')
endif
if get_option('benchmarks')
  subdir('bench')
endif
