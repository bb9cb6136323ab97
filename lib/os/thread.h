// A thread that glibc does not know about.
//
// Starting it takes no lock and calls no malloc, so it can be done from inside malloc. The program
// keeps libc's single-threaded fast paths, and still ends when its own last thread does. In return
// the thread may call nothing in libc but the string functions.
#pragma once

#include <sched.h>

#include "lib/os/futex.h"

namespace gleaner::os {

class BareThread {
 public:
  // The same as glibc's, which sandboxes know.
  static constexpr unsigned long kCloneFlags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND |
                                               CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |
                                               CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;

  // It begins with every signal blocked. Returns 0 or a negated error.
  long start(void (*run)());

  // Returns once the kernel no longer counts the thread as part of the process.
  void join();

  // Zero unless it is running.
  [[nodiscard]] int id() const { return static_cast<int>(id_.load()); }

  // For the child of a fork.
  void forget() { id_ = last_id_ = 0; }

 private:
  Futex id_{0};
  int last_id_ = 0;
  Address memory_ = 0;
};

// Gives the calling thread an empty table of descriptors of its own.
bool leave_shared_descriptors();

void name_this_thread(const char* name);

}  // namespace gleaner::os
