#include "scanner/leaks/report_format.h"

#include "lib/report/trace.h"
#include "lib/report/version.h"
#include "lib/sampling/misuse.h"

namespace gleaner::leaks {
namespace {

constexpr std::array<std::string_view, 3> kMisuseNames{"double-free", "invalid-free",
                                                       "write-after-free"};

// Readers that hold numbers as doubles or as signed integers get each one exactly.
std::uint64_t whole(double estimate) {
  return static_cast<std::uint64_t>(std::clamp(estimate + 0.5, 0.0, double{1ULL << 53}));
}

// A site that is listed has lost at least one block.
std::uint64_t whole_blocks(double estimate) {
  return estimate > 0 ? std::max<std::uint64_t>(whole(estimate), 1) : 0;
}

void write_path(JsonWriter& json, std::string_view name, std::string_view exact_name,
                std::string_view path) {
  json.key(name).string(path);
  if (is_utf8(path)) return;
  json.key(exact_name).hex({reinterpret_cast<const std::uint8_t*>(path.data()), path.size()});
}

void write_frames(JsonWriter& json, sampling::StackId stack) {
  json.key("frames").array([&] {
    for (const sampling::Frame frame : frames_of(stack)) {
      json.array([&] {
        const std::optional<sampling::ModuleId> module = frame.module();
        module ? json.number(*module) : json.literal("-1");
        json.number(frame.offset());
      });
    }
  });
}

void write_site(JsonWriter& json, const Finding& finding) {
  const Site::Sums& sums = finding.site->sums;
  write_frames(json, finding.stack);
  json.key("samples").number(sums.samples);
  json.key("lost").object([&] {
    const std::uint64_t bytes = whole(sums.direct.bytes) + whole(sums.indirect.bytes);
    json.key("bytes").number(bytes);
    json.key("blocks").number(whole_blocks(sums.direct.blocks) +
                              whole_blocks(sums.indirect.blocks));
    json.key("direct_bytes").number(whole(sums.direct.bytes));
    json.key("direct_blocks").number(whole_blocks(sums.direct.blocks));
    json.key("indirect_bytes").number(whole(sums.indirect.bytes));
    json.key("indirect_blocks").number(whole_blocks(sums.indirect.blocks));
    const bool all_doubtful = finding.doubtful_bytes >= finding.site->lost_bytes();
    json.key("doubtful_bytes")
        .number(all_doubtful ? bytes : std::min(bytes, whole(finding.doubtful_bytes)));
    json.key("bytes_per_hour").number(whole(finding.lost_per_hour));
  });
  json.key("reachable").object([&] {
    const Growth growth = finding.growth.value_or(Growth{});
    json.key("bytes").number(whole(sums.reached.bytes));
    json.key("blocks").number(whole(sums.reached.blocks));
    json.key("growing").boolean(finding.growth.has_value());
    json.key("grown_bytes").number(whole(growth.bytes));
    json.key("bytes_per_hour").number(whole(growth.bytes_per_hour));
  });
}

void write_heading(JsonWriter& json, const Report& report) {
  json.key("format").string("gleaner-report");
  json.key("version").number(1);
  json.key("gleaner").string(kVersion);
  json.key("pid").number(report.process);
  write_path(json, "executable", "executable_hex", report.executable);
  json.key("started_unix_ms").number(report.started_unix_ms);
  json.key("uptime_ns").number(report.uptime);
  json.key("final").boolean(report.is_final);
  json.key("mode").string(name_of(report.mode));
  json.key("sample_interval").number(report.sample_interval);
  json.key("sampling_since_ns").number(report.sampling_since);
  if (!report.stack_problem.empty()) json.key("stack_problem").string(report.stack_problem);
  json.new_line().key("totals").object([&] {
    json.key("cycles").number(report.totals.cycles);
    json.key("heap_bytes").number(report.totals.heap);
    json.key("live_bytes").number(report.totals.live);
    json.key("lost_bytes").number(report.totals.lost);
    json.key("parked_bytes").number(report.totals.parked);
    json.key("reclaimed_bytes").number(report.totals.reclaimed);
    json.key("resident_bytes").number(report.totals.resident);
  });
}

void write_misuse(JsonWriter& json, const sampling::Misuse& misuse) {
  json.key("kind").string(kMisuseNames[static_cast<std::size_t>(misuse.kind)]);
  json.key("count").number(misuse.count);
  json.key("size").number(misuse.size);
  write_frames(json, misuse.stack);
}

void write_moment(JsonWriter& json, const Moment& moment) {
  json.key("uptime_ns").number(moment.uptime);
  json.key("live_bytes").number(moment.live);
  json.key("lost_bytes").number(moment.lost);
  json.key("parked_bytes").number(moment.parked);
  json.key("resident_bytes").number(moment.resident);
  json.key("longest_stop_ns").number(moment.longest_stop);
}

void write_lists(JsonWriter& json, const Report& report) {
  json.new_line().key("sites").array([&] {
    for (const Finding& finding : report.findings) {
      json.new_line().object([&] { write_site(json, finding); });
    }
  });
  json.new_line().key("misuse").array([&] {
    sampling::for_each_misuse([&](const sampling::Misuse& misuse) {
      json.new_line().object([&] { write_misuse(json, misuse); });
    });
  });
  // After every stack, since a misuse that has just come in may name a new module.
  json.new_line().key("modules").array([&] {
    for (std::size_t id = 0; id < sampling::module_count(); ++id) {
      json.new_line().object([&] {
        write_path(json, "path", "path_hex", sampling::module_at(id).path());
        json.key("build_id").hex(sampling::module_at(id).build_id());
      });
    }
  });
  json.new_line().key("history").array([&] {
    for (const Moment& moment : report.history) {
      json.new_line().object([&] { write_moment(json, moment); });
    }
  });
}

}  // namespace

void format_report(const Report& report, Sink sink) {
  {
    JsonWriter json(sink);
    json.object([&] {
      write_heading(json, report);
      write_lists(json, report);
    });
  }
  sink("\n");
}

}  // namespace gleaner::leaks
