// Which call stacks leak. Start reading here.
//
// lib/sampling takes the stacks of a few blocks. tracker.h follows those blocks through each cycle,
// evidence.h examines the ones found lost, sites.h sums them up by stack, and report_format.h and
// report_file.h write the result.
#pragma once

#include "scanner/cycle.h"
#include "scanner/leaks/json_writer.h"
#include "scanner/mark/mark_table.h"
#include "scanner/sweeper.h"

namespace gleaner::leaks {

// For the collector's thread, between cycles.

// Does nothing if sampling has started or is off. Says once if stacks will not be whole.
void start_sampling();
bool is_sampling();
// As of the last cycle, so run one first for fresh figures.
void stream_report(Sink sink);
// As the thread starts, once it has descriptors of its own.
void open_report_files();

// For the cycle, in this order.

// A cycle that begins once this is true is the last.
bool is_exiting();
[[nodiscard]] bool whiten_heap(scanner::MarkTable& table);
[[nodiscard]] bool whiten_new_blocks(scanner::MarkTable& table);
// Whether any leak, however small, is worth confirming.
bool is_report_wanted();
void after_survey(const scanner::MarkTable& table);  // If the cycle ends there.
void before_sweep(const scanner::MarkTable& table, Mode mode, bool in_a_hurry);
void after_sweep(const scanner::Tally& tally);
void after_cycle(const scanner::CycleRequest& request, const scanner::CycleOutcome& outcome,
                 bool is_last);

// For the program's threads.

// Before the first allocation. `config` must last.
void configure(const Config& config);
// Once libc is ready. Writes a first report, which shows at once whether the path will do.
void begin_reporting();
// Runs a last cycle and writes the final report.
void finish_reporting();
void reports_after_fork();

}  // namespace gleaner::leaks
