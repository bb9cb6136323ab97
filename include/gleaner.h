/* The C API, for programs that know they run on gleaner. Link with -lgleaner, or find the
 * functions with dlsym(RTLD_DEFAULT, ...) and carry on without them when they are absent. */
#ifndef GLEANER_H
#define GLEANER_H

#include <stddef.h> /* NOLINT(modernize-deprecated-headers): a C header. */
#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

#ifdef __cplusplus
extern "C" {
#endif

/* Fields are only ever added at the end. */
struct gleaner_stats {
  uint64_t cycles;           /* Cycles that ran to their end, surveys that found little included. */
  uint64_t confirmed_cycles; /* Those that stopped the threads and swept. */
  uint64_t cancelled_cycles; /* Cycles given up with nothing removed; not counted above. */
  uint64_t heap_bytes;       /* Allocated and not parked, now. An estimate between cycles. */
  uint64_t live_bytes;       /* Reachable in the last cycle. */
  uint64_t leaked_bytes;     /* Found unreachable, in total. */
  uint64_t parked_bytes;     /* Written to the spill file and taken out of memory, in total. */
  uint64_t reclaimed_bytes;  /* Freed by the sweep, in total. */
  uint64_t returned_blocks;  /* Blocks taken for leaks, then freed or touched on disk. */
  uint64_t invalid_frees;    /* Double frees, and frees of addresses that are no block. */
  uint64_t stops;            /* Times that the threads were stopped. */
  uint64_t total_stop_ns;
  uint64_t longest_stop_ns;
};

/* Runs one whole cycle that begins after the call, and returns when it has ended.
 * Does nothing when GLEANER_MODE is off. */
void gleaner_collect(void);

/* Fills the first `size` bytes of `stats`. Pass sizeof(struct gleaner_stats). */
void gleaner_read_stats(struct gleaner_stats* stats, size_t size);

#ifdef __cplusplus
}
#endif

#endif
