#include "tools/report/run.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <iterator>

#include "lib/config/parse.h"
#include "tools/common/error.h"
#include "tools/common/format.h"
#include "tools/common/live.h"
#include "tools/common/progress.h"
#include "tools/report/formats/formats.h"
#include "tools/report/merge.h"
#include "tools/report/output.h"
#include "tools/report/read.h"
#include "tools/report/suppress.h"
#include "tools/report/symbols/symbolise.h"

namespace gleaner::tools::report {
namespace {

Format format_for(const std::string& output) {
  const std::size_t dot = output.rfind('.');
  const std::string ending = dot == std::string::npos ? "" : output.substr(dot + 1);
  if (is_one_of(ending, {"html", "htm"})) return Format::kHtml;
  if (is_one_of(ending, {"folded", "collapsed"})) return Format::kFolded;
  if (is_one_of(ending, {"json"})) return Format::kJson;
  if (is_one_of(ending, {"pprof", "prof", "pb"}) || output.ends_with(".pb.gz") ||
      output.ends_with(".pprof.gz")) {
    return Format::kPprof;
  }
  if (is_one_of(ending, {"gz", "svg", "png", "pdf", "csv", "xml"})) {
    throw Error(
        fmt::format("no format ends in .{}: use .txt, .html, .pb.gz, .folded or .json, or "
                    "give --format",
                    ending));
  }
  return Format::kText;
}

std::optional<int> as_process_id(const std::string& input) {
  int id = 0;
  const char* end = input.data() + input.size();
  const std::from_chars_result parsed = std::from_chars(input.data(), end, id);
  if (parsed.ec != std::errc() || parsed.ptr != end || id <= 0) return std::nullopt;
  struct stat status {};
  if (::stat(input.c_str(), &status) == 0 && !S_ISDIR(status.st_mode)) return std::nullopt;
  return id;
}

std::vector<Report> load(const std::string& input) {
  const std::optional<int> id = as_process_id(input);
  if (!id) return read_reports(input);
  std::vector<Report> reports = parse_reports(fetch_live_report(*id), "the answer of " + input);
  for (Module& module : reports[0].modules) module.running_in = id;
  return reports;
}

Report load_all(const std::vector<std::string>& inputs) {
  std::vector<Report> reports;
  Progress progress("Reading reports", inputs.size());
  for (std::size_t done = 0; done < inputs.size(); progress.update(++done)) {
    std::ranges::move(load(inputs[done]), std::back_inserter(reports));
  }
  progress.clear();
  return join(std::move(reports));
}

std::string render(const Report& report, Format format, const Request& request) {
  switch (format) {
    case Format::kHtml:
      return to_html(report);
    case Format::kPprof:
      return to_pprof(report, request.measure);
    case Format::kFolded:
      return to_folded(report, request.measure);
    case Format::kJson:
      return to_json(report);
    case Format::kText:
      break;
  }
  return to_text(report, request.top);
}

void judge(const Report& report, const Request& request) {
  std::string found;
  const auto check = [&](Finding finding, bool is_present, const std::string& what) {
    if (is_present && request.fail_on.contains(finding))
      found += (found.empty() ? "" : ", ") + what;
  };
  const std::uint64_t lost = bytes_of(report, Measure::kLost) + lost_without_site(report);
  const std::uint64_t grown = bytes_of(report, Measure::kGrowing);
  check(Finding::kLost, lost > request.tolerated_bytes, format_size(lost) + " lost");
  check(Finding::kGrowing, grown > request.tolerated_bytes, format_size(grown) + " of growth");
  check(Finding::kMisuse, !report.misuse.empty(),
        "misuse at " + format_count(report.misuse.size(), "place"));
  if (!found.empty()) throw Error("found " + found, Exit::kFinding);

  // A check must not pass because nobody looked.
  const bool asks_growth = request.fail_on.contains(Finding::kGrowing);
  for (const Process& process : report.processes) {
    if (process.totals.cycles == 0 && (asks_growth || request.fail_on.contains(Finding::kLost))) {
      throw Error(fmt::format("cannot check process {}: no cycle had run", process.pid));
    }
    if (process.sample_interval == 0 && asks_growth) {
      throw Error(fmt::format("cannot check process {}: it recorded no call stacks", process.pid));
    }
  }
}

}  // namespace

void run(const Request& request) {
  const Format format = request.format ? *request.format : format_for(request.output);
  if (format == Format::kPprof && request.output == "-" && ::isatty(STDOUT_FILENO) != 0) {
    throw Error("a pprof profile is not for a terminal: add -o FILE.pb.gz");
  }
  check_output(request.output, request.inputs);
  check_output(request.output, request.suppression_files);
  std::vector<Suppression> suppressions = read_suppressions(request.suppression_files);

  Report report = load_all(request.inputs);
  report.suppressions = std::move(suppressions);
  symbolise(report, request.search);
  suppress(report);
  combine_stacks(report, request.depth);

  write_output(request.output, render(report, format, request));
  if (format != Format::kText || request.output != "-") {
    for (const std::string& note : caveats(report)) print_note(note);
  }
  judge(report, request);
}

}  // namespace gleaner::tools::report
