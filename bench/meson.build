# scripts/bench builds and runs these. None links to an allocator: that comes from LD_PRELOAD.
bench_threads = dependency('threads')
bench_dl = dependency('dl')
# Otherwise the compiler deletes a malloc and free whose block is not used.
keep_allocations = ['-fno-builtin-malloc', '-fno-builtin-calloc', '-fno-builtin-realloc',
  '-fno-builtin-aligned_alloc', '-fno-builtin-free']

executable('launch', 'harness/launch.c')
shared_module('witness', 'harness/witness.c', dependencies: bench_dl)

executable('micro-bench',
  'micro/main.cpp', 'micro/blocks.cpp', 'micro/threads.cpp', 'micro/calls.cpp',
  'micro/footprint.cpp',
  include_directories: root_include, cpp_args: keep_allocations,
  dependencies: [dependency('benchmark'), bench_threads])

executable('collector-malloc', 'collector/workloads.cpp',
  include_directories: root_include, cpp_args: keep_allocations,
  dependencies: [bench_threads, bench_dl])

boehm = dependency('bdw-gc', required: false)
if boehm.found()
  executable('collector-boehm', 'collector/workloads.cpp',
    include_directories: root_include, cpp_args: '-DBENCH_BOEHM',
    dependencies: [bench_threads, boehm])
endif
