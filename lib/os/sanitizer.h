// What ThreadSanitizer must be told, since it cannot see it. In any other build this is nothing.
#pragma once

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);
#endif

namespace gleaner::sanitizer {

// A slot passes to its next owner through a plain store to its state, a vector load and a fence.
// That orders them, but the sanitizer follows none of the three.
#ifdef __SANITIZE_THREAD__
inline void release(const void* span) { __tsan_release(const_cast<void*>(span)); }
inline void acquire(const void* span) { __tsan_acquire(const_cast<void*>(span)); }
#else
inline void release(const void*) {}
inline void acquire(const void*) {}
#endif

// For a scope that is meant to read what the program is writing. An attribute would not do:
// flattening drops it, and memcpy is checked regardless.
struct RacyReads {
#ifdef __SANITIZE_THREAD__
  RacyReads() { AnnotateIgnoreReadsBegin(__FILE__, __LINE__); }
  ~RacyReads() { AnnotateIgnoreReadsEnd(__FILE__, __LINE__); }
#endif
};

}  // namespace gleaner::sanitizer
