// The gzipped protocol buffer that pprof reads. The field numbers are those of its profile.proto.
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <map>
#include <protozero/pbf_builder.hpp>
#include <span>
#include <unordered_map>

#include "tools/common/error.h"
#include "tools/report/formats/formats.h"

namespace gleaner::tools::report {
namespace {

using protozero::pbf_builder;
using Tag = protozero::pbf_tag_type;

enum class Profile : Tag {
  kSampleType = 1,
  kSample = 2,
  kMapping = 3,
  kLocation = 4,
  kFunction = 5,
  kStringTable = 6,
  kTimeNanos = 9,
  kDurationNanos = 10,
  kComment = 13,
  kDefaultSampleType = 14,
};
enum class ValueType : Tag { kType = 1, kUnit = 2 };
enum class Sample : Tag { kLocationId = 1, kValue = 2 };
enum class Mapping : Tag {
  kId = 1,
  kMemoryLimit = 3,
  kFilename = 5,
  kBuildId = 6,
  kHasFunctions = 7,
  kHasFilenames = 8,
  kHasLineNumbers = 9,
  kHasInlineFrames = 10,
};
enum class Location : Tag { kId = 1, kMappingId = 2, kAddress = 3, kLine = 4 };
enum class Line : Tag { kFunctionId = 1, kLine = 2 };
enum class Function : Tag { kId = 1, kName = 2, kSystemName = 3, kFilename = 4 };

// In the order of values_of(), which starts in that of Measure.
constexpr std::array<std::array<const char*, 2>, 3> kSampleTypes{
    {{"lost_space", "bytes"}, {"growing_space", "bytes"}, {"lost_objects", "count"}}};

std::array<std::uint64_t, kSampleTypes.size()> values_of(const Site& site) {
  return {site.lost.bytes, site.reachable.grown_bytes, site.lost.blocks};
}

// Each of the functions that give an id writes the entry when first asked for it. So they must not
// be called while another entry is open.
class ProfileWriter {
 public:
  explicit ProfileWriter(const Report& report) : report_(report) { string_id(""); }

  std::string write(Measure measure) && {
    for (const auto& [type, unit] : kSampleTypes) write_sample_type(type, unit);
    profile_.add_uint64(Profile::kDefaultSampleType,
                        string_id(kSampleTypes[static_cast<int>(measure)][0]));
    const Process& process = report_.processes[0];
    profile_.add_uint64(Profile::kTimeNanos, process.started_unix_ms * 1'000'000);
    profile_.add_uint64(Profile::kDurationNanos, process.uptime_ns);
    for (const std::string& note : caveats(report_)) {
      profile_.add_uint64(Profile::kComment, string_id(note));
    }
    // pprof takes the first mapping for the program.
    const auto program = std::ranges::find(report_.modules, process.executable, &Module::path);
    if (program != report_.modules.end()) mapping_id(program - report_.modules.begin());
    for (const Site& site : report_.sites) write_sample(site);
    return std::move(bytes_);
  }

 private:
  std::uint64_t string_id(const std::string& text) {
    const auto [entry, is_new] = strings_.try_emplace(text, strings_.size());
    if (is_new) profile_.add_string(Profile::kStringTable, text);
    return entry->second;
  }

  void write_sample_type(const char* type, const char* unit) {
    const std::uint64_t type_id = string_id(type);
    const std::uint64_t unit_id = string_id(unit);
    pbf_builder<ValueType> entry(profile_, Profile::kSampleType);
    entry.add_uint64(ValueType::kType, type_id);
    entry.add_uint64(ValueType::kUnit, unit_id);
  }

  std::uint64_t mapping_id(std::int32_t index) {
    if (index == kNoModule) return 0;
    const auto [known, is_new] = mappings_.try_emplace(index, mappings_.size() + 1);
    if (!is_new) return known->second;
    const std::uint64_t path = string_id(report_.modules[index].path);
    const std::uint64_t build_id = string_id(report_.modules[index].build_id);
    pbf_builder<Mapping> entry(profile_, Profile::kMapping);
    entry.add_uint64(Mapping::kId, known->second);
    entry.add_uint64(Mapping::kMemoryLimit, INT64_MAX);
    entry.add_uint64(Mapping::kFilename, path);
    entry.add_uint64(Mapping::kBuildId, build_id);
    // Even where we found none, or pprof would take names from a binary that we refused.
    for (const Mapping has : {Mapping::kHasFunctions, Mapping::kHasFilenames,
                              Mapping::kHasLineNumbers, Mapping::kHasInlineFrames}) {
      entry.add_bool(has, true);
    }
    return known->second;
  }

  std::uint64_t function_id(const Frame& frame) {
    const std::uint64_t name = string_id(label(report_, frame));
    const std::uint64_t file = string_id(frame.file);
    const auto [known, is_new] = functions_.try_emplace({name, file}, functions_.size() + 1);
    if (!is_new) return known->second;
    pbf_builder<Function> entry(profile_, Profile::kFunction);
    entry.add_uint64(Function::kId, known->second);
    entry.add_uint64(Function::kName, name);
    entry.add_uint64(Function::kSystemName, name);
    entry.add_uint64(Function::kFilename, file);
    return known->second;
  }

  // Takes the frames of one address.
  std::uint64_t location_id(std::span<const FrameId> frames) {
    const auto [known, is_new] =
        locations_.try_emplace({frames.front(), frames.back()}, locations_.size() + 1);
    if (!is_new) return known->second;
    const Address address = report_.frames[frames.front()].address;
    const std::uint64_t mapping = mapping_id(address.module);
    std::vector<std::uint64_t> functions;
    for (const FrameId id : frames) functions.push_back(function_id(report_.frames[id]));

    pbf_builder<Location> entry(profile_, Profile::kLocation);
    entry.add_uint64(Location::kId, known->second);
    entry.add_uint64(Location::kMappingId, mapping);
    entry.add_uint64(Location::kAddress, address.offset);
    for (std::size_t at = 0; at < frames.size(); ++at) {
      pbf_builder<Line> line(entry, Location::kLine);
      line.add_uint64(Line::kFunctionId, functions[at]);
      line.add_uint64(Line::kLine, report_.frames[frames[at]].line);
    }
    return known->second;
  }

  void write_sample(const Site& site) {
    const std::span frames = site.stack.frames;
    std::vector<std::uint64_t> locations;
    for (std::size_t start = 0, end = 1; end <= frames.size(); ++end) {
      if (end < frames.size() && report_.frames[frames[end - 1]].inlined) continue;
      locations.push_back(location_id(frames.subspan(start, end - start)));
      start = end;
    }
    const auto values = values_of(site);
    pbf_builder<Sample> entry(profile_, Profile::kSample);
    entry.add_packed_uint64(Sample::kLocationId, locations.begin(), locations.end());
    entry.add_packed_uint64(Sample::kValue, values.begin(), values.end());
  }

  const Report& report_;
  std::string bytes_;
  pbf_builder<Profile> profile_{bytes_};
  std::unordered_map<std::string, std::uint64_t> strings_;
  std::map<std::int32_t, std::uint64_t> mappings_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> functions_;
  std::map<std::pair<FrameId, FrameId>, std::uint64_t> locations_;
};

std::string gzip(const std::string& bytes) {
  constexpr int kGzipWindow = MAX_WBITS + 16;
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  const int status = deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  if (status != Z_STREAM_END) throw Error("cannot compress the profile");
  return packed;
}

}  // namespace

std::string to_pprof(const Report& report, Measure measure) {
  return gzip(ProfileWriter(report).write(measure));
}

}  // namespace gleaner::tools::report
