// Starting and cancelling threads, and giving threads and coroutines their stacks.
#include <pthread.h>
#include <threads.h>
#include <ucontext.h>

#include <atomic>

#include "interpose/export.h"
#include "lib/os/cpu.h"
#include "scanner/errands.h"
#include "scanner/roots/stacks.h"
#include "scanner/world/interruptions.h"

using namespace gleaner;

namespace {

// For a function of glibc's that installs a handler of its own when it is first called.
template <typename Call>
int at_rest_the_first_time(std::atomic<bool>& called, Call call) {
  if (called) return call();
  const scanner::CollectorAtRest resting;
  const int result = call();
  called = true;
  return result;
}

// The first thread brings glibc's handler for the signal of our stops. A stop that was under way
// would then cut a wait short, with no handler of ours to make up for it.
constinit std::atomic<bool> thread_was_started{false};

}  // namespace

// The first call installs glibc's handler, which we cannot adopt before it runs. From 2.41 it acts
// only on a thread that is blocked in glibc's own code, so none may be on a detour.
GLEANER_EXPORT int pthread_cancel(pthread_t thread) {
  static constinit std::atomic<bool> installed{false};
  const auto cancel = [&] { return GLEANER_NEXT(pthread_cancel)(thread); };
  // A thread that cancels itself may never return.
  return thread == pthread_self() ? cancel() : at_rest_the_first_time(installed, cancel);
}

GLEANER_EXPORT int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                                  void* (*run)(void*), void* argument) noexcept {
  return at_rest_the_first_time(thread_was_started, [&] {
    return GLEANER_NEXT(pthread_create)(thread, attributes, run, argument);
  });
}

GLEANER_EXPORT int thrd_create(thrd_t* thread, thrd_start_t run, void* argument) {
  return at_rest_the_first_time(thread_was_started,
                                [&] { return GLEANER_NEXT(thrd_create)(thread, run, argument); });
}

GLEANER_EXPORT int pthread_attr_setstack(pthread_attr_t* attributes, void* stack,
                                         size_t size) noexcept {
  roots::note_custom_stack(Range::sized(address_of(stack), size));
  return GLEANER_NEXT(pthread_attr_setstack)(attributes, stack, size);
}

// makecontext takes any number of arguments.
extern "C" [[gnu::used]] void* gleaner_choose_makecontext(ucontext_t* context) {
  // A program may have filled the mask with memset, and glibc takes a context's as it is.
  *reinterpret_cast<os::SignalSet*>(&context->uc_sigmask) &= ~world::kStopSignalBit;
  const stack_t& stack = context->uc_stack;
  roots::note_custom_stack(Range::sized(address_of(stack.ss_sp), stack.ss_size));
  return reinterpret_cast<void*>(GLEANER_NEXT(makecontext));
}
GLEANER_EXPORT_DETOUR(makecontext, gleaner_choose_makecontext);
