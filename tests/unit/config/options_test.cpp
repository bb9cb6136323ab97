#include "lib/config/options.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "lib/config/parse.h"
#include "tests/unit/support.h"

namespace gleaner {
namespace {

struct Loaded {
  Config config;
  std::string complaints;  // One to a line.
};

Loaded load(std::vector<const char*> environment) {
  static Loaded loaded;
  loaded = {};
  environment.push_back(nullptr);
  load_config(loaded.config, environment.data(),
              [](const Text& line) { loaded.complaints.append(line.view()).append("\n"); });
  return loaded;
}

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST_CASE("with no environment at all, every option has its default") {
  Config config;
  load_config(config, nullptr, nullptr);
  CHECK(config.mode == Mode::kPark);
  CHECK(config.barrier == BarrierKind::kAuto);
  CHECK(config.percent == 100);
  CHECK(config.min_growth == 16 * kMiB);
  CHECK_FALSE(config.memory_limit.has_value());
  CHECK(config.period == 120 * kSecond);
  CHECK(config.pause == kMillisecond);
  CHECK(std::string(config.spill_dir.view()) == "/var/tmp");
  CHECK_FALSE(config.spill_limit.has_value());
  CHECK(config.log.empty());
  CHECK_FALSE(
      (config.trace != TraceFormat::kOff || config.stress || config.verify || config.poison));
}

TEST_CASE("every option is found by its name and accepts its own default") {
  for (const Option& option : options()) {
    const std::string entry =
        "GLEANER_" + std::string(option.name) + "=" + std::string(option.default_value);
    CHECK(load({entry.c_str()}).complaints == "");
  }
}

TEST_CASE("each variable sets its own field") {
  const auto [config, complaints] =
      load({"GLEANER_MODE= RECLAIM\r", "GLEANER_BARRIER='uffd'", "GLEANER_PERCENT=50%",
            "GLEANER_MIN_GROWTH=1m", "GLEANER_MEMORY_LIMIT=\"512 mb\"", "GLEANER_PERIOD=1m30s",
            "GLEANER_PAUSE=500us", "GLEANER_SPILL_DIR=/My Disk/a=b", "GLEANER_SPILL_LIMIT=0",
            "GLEANER_LOG=gc.%p.log", "GLEANER_FREE=Now"});
  CHECK(complaints == "");
  CHECK(config.mode == Mode::kReclaim);
  CHECK(config.barrier == BarrierKind::kUffd);
  CHECK(config.percent == 50);
  CHECK(config.min_growth == kMiB);
  CHECK(config.memory_limit == 512 * kMiB);
  CHECK(config.period == 90 * kSecond);
  CHECK(config.pause == 500 * kMicrosecond);
  CHECK(std::string(config.spill_dir.view()) == "/My Disk/a=b");
  CHECK(config.spill_limit == 0);
  CHECK(std::string(config.log.view()) == "gc.%p.log");
  CHECK(load({"GLEANER_TRACE=On"}).config.trace == TraceFormat::kText);
  CHECK(load({"GLEANER_STRESS=1"}).config.stress);
  CHECK(load({"GLEANER_VERIFY=yes"}).config.verify);
  CHECK(load({"GLEANER_POISON=true"}).config.poison);
}

TEST_CASE("off disables a trigger, and zero does not") {
  CHECK_FALSE(load({"GLEANER_PERCENT=off"}).config.percent.has_value());
  CHECK(load({"GLEANER_PERIOD=Off"}).config.period == kForever);
  CHECK(load({"GLEANER_MEMORY_LIMIT=off"}).config.memory_limit == kLargestSize);
  CHECK(load({"GLEANER_PERCENT=0"}).config.percent == 0);
  CHECK(load({"GLEANER_PERIOD=0"}).config.period == 120 * kSecond);
}

TEST_CASE("an empty value means the default") {
  const auto [config, complaints] =
      load({"GLEANER_PERCENT=", "GLEANER_SPILL_DIR=\"\"", "GLEANER_REPORT= ", "GLEANER_MODE"});
  CHECK(complaints == "");
  CHECK(config.percent == 100);
  CHECK(std::string(config.spill_dir.view()) == "/var/tmp");
}

TEST_CASE("of two entries with one name the first counts, as for getenv") {
  CHECK(load({"GLEANER_MODE=off", "GLEANER_MODE=reclaim"}).config.mode == Mode::kOff);
}

TEST_CASE("a bad value gets one escaped line, keeps the default and spoils no other option") {
  const auto [config, complaints] = load({"GLEANER_MODE=re\nclaim\x1b", "GLEANER_TRACE=1"});
  CHECK(complaints ==
        "GLEANER_MODE=\"re\\x0aclaim\\x1b\" is ignored: it takes park, reclaim, report or off; "
        "using park\n");
  CHECK(config.mode == Mode::kPark);
  CHECK(config.trace == TraceFormat::kText);
}

TEST_CASE("a memory limit that has lost its unit is refused") {
  const auto [config, complaints] = load({"GLEANER_MEMORY_LIMIT=512"});
  CHECK(contains(complaints, "at least 1M"));
  CHECK_FALSE(config.memory_limit.has_value());
}

TEST_CASE("a path that is too long is refused, never cut short") {
  const std::string longest = "GLEANER_LOG=" + std::string(kLongestPath, '\xff');
  CHECK(load({longest.c_str()}).config.log.view().size() == kLongestPath);

  const auto [config, complaints] = load({(longest + "x").c_str()});
  CHECK(config.log.empty());
  CHECK(complaints.ends_with(
      "...\" is ignored: it takes a path of up to 900 bytes, or stderr; using stderr\n"));
}

TEST_CASE("the options of the report and of quarantine take their words") {
  CHECK(load({"GLEANER_FREE=Quarantine"}).config.quarantine);
  CHECK(load({"GLEANER_BAD_FREE=abort"}).config.abort_on_bad_free);
  CHECK(load({"GLEANER_TRACE=JSON"}).config.trace == TraceFormat::kJson);
  CHECK(load({"GLEANER_REPORT=leaks.json"}).config.report.view() == "leaks.json");
  CHECK(load({"GLEANER_REPORT=0"}).config.report.view().empty());
  CHECK(load({"GLEANER_SAMPLE=all"}).config.sample == 1);
  CHECK_FALSE(load({"GLEANER_SAMPLE=off"}).config.sample);
  CHECK(contains(load({"GLEANER_SAMPLE=0"}).complaints, "using 512K"));
}

TEST_CASE("a misspelt name sets nothing and suggests the nearest option") {
  const auto [config, complaints] = load({"GLEANER_MDOE=off"});
  CHECK(config.mode == Mode::kPark);
  CHECK(complaints ==
        "GLEANER_MDOE is ignored: there is no such option; the nearest is GLEANER_MODE, which "
        "takes park, reclaim, report or off\n");

  const std::vector<std::pair<const char*, std::string>> slips{
      {"GLEANER_MEMLIMIT=1G", "MEMORY_LIMIT"}, {"GLEANER_DIR=/x", "SPILL_DIR"},
      {"GLEANER_LOG_FILE=x", "LOG"},           {"GLEANER_trace=1", "TRACE"},
      {"gleaner_pause=1ms", "PAUSE"},          {"GLEANER_PERIOD =1s", "PERIOD"}};
  for (const auto& [entry, meant] : slips) {
    CHECK(contains(load({entry}).complaints, "nearest is GLEANER_" + meant + ","));
  }
}

TEST_CASE("variables that are not gleaner's get no complaint") {
  CHECK(load({"", "=", "PATH=/bin", "GLEANER=1", "MY_GLEANER_MODE=x", "gleaner_build_dir=x"})
            .complaints == "");
}

TEST_CASE("any entry gets at most one printable line, and leaves every setting in range") {
  constexpr std::array kValues{"1.5G", "1m30s", "'On'", "250%", "off", "99999999999999999999T"};
  const GuardedPages pages(1);
  Random random(1);
  for (int round = 0; round < 5000; ++round) {
    const Option option = pick(random, options());
    const std::string name = "GLEANER_" + std::string(option.name) + "=";
    const std::string value(one_in(random, 2) ? option.default_value : pick(random, kValues));
    const std::string entry =
        one_in(random, 4) ? mutated(random, name + value) : name + mutated(random, value);
    CAPTURE(entry);
    const auto [config, complaints] = load({pages.at_the_edge(entry + '\0').data()});
    const auto unprintable = [](char letter) { return letter < ' ' || letter > '~'; };
    REQUIRE(std::ranges::count_if(complaints, unprintable) == (complaints.empty() ? 0 : 1));
    REQUIRE(complaints.size() < Text::kCapacity);
    REQUIRE((config.pause > 0 && config.period > 0));
    REQUIRE(config.percent.value_or(0) <= kLargestPercent);
    REQUIRE(config.min_growth <= kLargestSize);
    REQUIRE(config.memory_limit.value_or(kMiB) >= kMiB);
  }
}

}  // namespace
}  // namespace gleaner
