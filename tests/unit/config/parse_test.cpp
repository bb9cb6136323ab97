#include "lib/config/parse.h"

#include <doctest/doctest.h>

#include <string>

namespace gleaner {
namespace {

TEST_CASE("spaces, line ends and paired quotes around a value are dropped") {
  for (const std::string text : {"a b", " a b\t", "a b\r", "\"a b\"\r\n", "' a b '", "\"'a b'\""}) {
    CAPTURE(text);
    CHECK(std::string(unwrap(text)) == "a b");
  }
  CHECK(unwrap("\"\"").empty());
  CHECK(std::string(unwrap("\"")) == "\"");
  CHECK(std::string(unwrap("'a\"")) == "'a\"");
}

TEST_CASE("a switch is read in any of its usual spellings") {
  for (const char* text : {"1", "On", "YES", "true"}) CHECK(parse_switch(text) == true);
  for (const char* text : {"0", "OFF", "no", "False"}) CHECK(parse_switch(text) == false);
  for (const char* text : {"", "2", "o", "onn"}) CHECK_FALSE(parse_switch(text).has_value());
}

TEST_CASE("sizes are read as people type them, in powers of 1024") {
  for (const std::string text : {"512M", "512m", "512MiB", "512Mi", "512 mb", ".5G", "536870912"}) {
    CAPTURE(text);
    CHECK(parse_size(text) == 512 * kMiB);
  }
  CHECK(parse_size("1.5g") == 1536 * kMiB);
  CHECK(parse_size("2T") == 2048 * kGiB);
  CHECK(parse_size("0.1k") == 102);
  CHECK(parse_size("1.99999999999999999999999999k") == 2047);
  CHECK(parse_size("0") == 0);
}

TEST_CASE("text that is not exactly one size is refused") {
  for (const std::string text :
       {"", "M", ".", "-1", "-1M", "1.5", "1,5G", "1.2.3M", "1e9", "0x10", "5 5", "1G1M", "5X"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_size(text).has_value());
  }
}

TEST_CASE("a huge size never wraps round to a small one") {
  CHECK(parse_size("9223372036854771712") == kLargestSize);
  CHECK(parse_size("18446744073709551615") == kLargestSize);
  CHECK_FALSE(parse_size("18446744073709551616").has_value());
  CHECK_FALSE(parse_size("16777216T").has_value());
}

TEST_CASE("durations are read as people type them") {
  for (const std::string text : {"90s", "90 S", "1m30s", "1 min 30 sec", "1.5m", "90000ms"}) {
    CAPTURE(text);
    CHECK(parse_duration(text) == 90 * kSecond);
  }
  CHECK(parse_duration("500us") == 500 * kMicrosecond);
  CHECK(parse_duration("500\u00b5s") == 500 * kMicrosecond);
  CHECK(parse_duration("2 hours") == 7200 * kSecond);
  CHECK(parse_duration("365d") == kLongestDuration);
}

TEST_CASE("a duration needs a unit and a length between nothing and a year") {
  for (const std::string text :
       {"", "90", "1m30", "0", "0s", "0.1ns", "-1s", "s", "1x", "365d1ns", "99999999999999999h"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_duration(text).has_value());
  }
}

TEST_CASE("a percentage may carry its sign") {
  for (const char* text : {"100", "100%", "100 %"}) CHECK(parse_percent(text) == 100);
  CHECK(parse_percent("0") == 0);
  for (const std::string text : {"", "%", "-1", "0.5", "100001", "100%%", "100M"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_percent(text).has_value());
  }
}

}  // namespace
}  // namespace gleaner
