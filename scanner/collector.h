// The collector's thread: when it starts, and when it steps aside. schedule.h says what it does.
// Any thread may call these.
#pragma once

#include "lib/base/address.h"
#include "lib/base/function_ref.h"
#include "lib/config/config.h"
#include "scanner/mailbox.h"

namespace gleaner::scanner {

// Once, at start-up. `config` must last. No thread is started until the heap has grown.
void prepare_collector(const Config& config);

bool is_vfork_child();

// For the heap's growth hook.
void heap_grew(std::size_t bytes);

// Runs a whole cycle that begins after the call, and waits for it.
void collect();

// False while the collector is being started, ended or kept away. A signal handler may have
// interrupted just that, and would wait for ever.
bool can_wait_for_collector();

void start_collector();

// Cuts any cycle short, and waits until our threads have run the errand. If one of them fails to,
// they start afresh from the calling thread.
void send_errand(Errand call);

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
