// The collector's thread: when it starts, and when it steps aside. schedule.h says what it does.
// Any thread may call these.
#pragma once

#include <array>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"
#include "lib/config/config.h"

namespace gleaner::scanner {

// Once, at start-up. `config` must last. No thread is started until the heap has grown.
void configure(const Config& config);

// Once it is known that the program's malloc is ours.
void announce_start();

// For the heap's growth hook.
void heap_grew(std::size_t bytes);

// Runs a whole cycle that begins after the call, and waits for it.
void collect();

// False while the collector is being started, ended or kept away. A signal handler may have
// interrupted just that, and would wait for ever.
bool can_wait_for_collector();

void start_collector();

// Starts the thread and waits until it has opened what it needs, while that is still possible.
void open_collector_files();

// The calling thread has changed its user, groups or capabilities, and ours must do the same.
// They keep what they have open, which they may no longer be allowed to open.
void repeat_on_collector(long number, const std::array<long, 5>& arguments);

// A thread that a stop has let go may wait long for a CPU, still inside our handler. This returns
// once every thread has left the handlers of earlier stops.
void await_end_of_stops();

// No cycle runs and no thread is armed while one of these exists. Our threads keep their files,
// which after chroot they could not open again.
class [[nodiscard]] CollectorAtRest {
 public:
  CollectorAtRest();
  CollectorAtRest(const CollectorAtRest&) = delete;
  ~CollectorAtRest();
};

// Our threads are gone while one of these exists, and then start afresh from the calling thread.
// That is how they come to share its new namespaces or filters.
class [[nodiscard]] WithoutCollector {
 public:
  WithoutCollector();
  WithoutCollector(const WithoutCollector&) = delete;
  ~WithoutCollector();

 private:
  bool in_charge_;
};

// `install()` puts the seccomp filter at `program` in force, or strict mode if that is 0.
long install_filter(Address program, FunctionRef<long()> install);

// For a process whose last thread is about to exit without ending it.
void end_collector();

void collector_after_fork();

}  // namespace gleaner::scanner
