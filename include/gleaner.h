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

  uint64_t forced_cycles;         /* Those of `cycles` that were asked for. */
  uint64_t goal_bytes;            /* The heap_bytes at which the next cycle starts, or 0 if none. */
  uint64_t heap_active_bytes;     /* Of spans in use, with their free slots. */
  uint64_t heap_free_bytes;       /* In no span, and not yet given back to the system. */
  uint64_t heap_mapped_bytes;     /* The heap's addresses, released and parked ones included. */
  uint64_t resident_bytes;        /* Of the whole process, when the last cycle ended. */
  uint64_t disk_bytes;            /* Written to spill files. Pages of zeros are not. */
  uint64_t disk_limit_bytes;      /* What disk_bytes may reach, as of the last cycle. */
  uint64_t uptime_ns;             /* A forked child goes on from its parent's figures. */
  uint64_t last_cycle_unix_ns;    /* When it ended, or 0. */
  uint64_t last_cycle_ns;         /* How long it took. */
  uint64_t recent_median_stop_ns; /* Of the longest stops of the last 64 cycles that had any. */
  uint64_t recent_longest_stop_ns;
  uint64_t collector_cpu_ns; /* Spent in cycles. */
  uint64_t held_back_ns;     /* Waited by threads that allocated faster than leaks were removed. */
};

/* Runs one whole cycle that begins after the call, and returns when it has ended.
 * Does nothing when GLEANER_MODE is off, unless there is a quarantine. */
void gleaner_collect(void);

/* Fills the first `size` bytes of `stats`. Pass sizeof(struct gleaner_stats). */
void gleaner_read_stats(struct gleaner_stats* stats, size_t size);

/* Like malloc, for a block that will never hold the only pointer to another: text, pixels, numbers.
 * The collector does not look inside it. Free it with free. If realloc moves it, it is ordinary. */
void* gleaner_malloc_pointer_free(size_t size);

/* From gleaner_pin until gleaner_unpin, the block around `address` is no leak, and nor is anything
 * that it points to. This is for a block whose only pointer is hidden from the collector. Pins are
 * not counted. Unpin a block before you free it: until then, free does nothing. An address in no
 * block is ignored. */
void gleaner_pin(const void* address);
void gleaner_unpin(const void* address);

#ifdef __cplusplus
}
#endif

#endif
