// Growth, history and JSON, on made-up numbers.
#include <cmath>
#include <functional>
#include <random>

#include "scanner/leaks/growth.h"
#include "scanner/leaks/history.h"
#include "scanner/leaks/json_writer.h"
#include "tests/unit/support.h"

namespace gleaner::leaks {
namespace {

constexpr double kGrain = 512 * kKiB;

struct Course {
  std::function<double(double seconds)> mebibytes;
  double seconds = 3600;
  double between_cycles = 10;
  bool heap_follows = true;
  bool frees = true;
};

// If the site frees, every estimate is drawn afresh, which is the worst that chance can do.
std::optional<Growth> growth_after(const Course& course, std::mt19937& random) {
  Checkpoints checkpoints;
  Series series{};
  Level level{};
  double true_before = 0;
  for (int cycle = 1; cycle * course.between_cycles <= course.seconds; ++cycle) {
    const double time = cycle * course.between_cycles;
    const double bytes = course.mebibytes(time) * kMiB;
    const std::size_t slot =
        checkpoints.add(static_cast<Nanos>(time * kSecond), course.heap_follows ? bytes : kGiB);
    const auto estimate = [&](double of) {
      return static_cast<float>(of > 0 ? std::poisson_distribution(of / kGrain)(random) * kGrain
                                       : 0);
    };
    level = course.frees ? Level{estimate(bytes), level.departed + level.bytes}
                         : Level{level.bytes + estimate(bytes - true_before), 0};
    series[slot] = level;
    true_before = bytes;
  }
  return find_growth(checkpoints, series, kGrain, 0);
}

int times_growing_in_100(const Course& course) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat.
  int times = 0;
  for (int run = 0; run < 100; ++run) times += growth_after(course, random) ? 1 : 0;
  return times;
}

TEST_CASE("steady growth is found, early or late in life") {
  CHECK(times_growing_in_100({[](double time) { return 10 + time / 4; }}) >= 97);
  CHECK(times_growing_in_100({[](double time) { return 200 * time; }, 1, 0.125}) >= 97);
  constexpr double kMonth = 30 * 86400;
  const auto late = [](double time) { return 50 + std::max(time - kMonth, 0.0) / 10; };
  CHECK(times_growing_in_100({late, kMonth + 7200, 600}) >= 97);
}

TEST_CASE("a site that frees nothing is seen to grow from few samples, and to stop") {
  const auto slow = [](double time) { return time / 120; };
  CHECK(times_growing_in_100({.mebibytes = slow, .frees = false}) >= 95);
  const auto stopped = [](double time) { return std::min(time, 1800.0) / 60; };
  CHECK(times_growing_in_100({.mebibytes = stopped, .frees = false}) == 0);
}

TEST_CASE("a working set is not growth, however it came about") {
  const auto warm_up = [](double time) { return std::min(time, 500.0); };
  CHECK(times_growing_in_100({[](double) { return 100; }}) == 0);
  CHECK(times_growing_in_100({warm_up}) == 0);
  CHECK(times_growing_in_100({[](double time) { return 500 * (1 - std::exp(-time / 300)); }}) == 0);
  CHECK(times_growing_in_100({[](double time) { return time < 3000 ? 100 : 400; }}) == 0);
  CHECK(times_growing_in_100({[](double time) { return 1 + std::fmod(time, 1000); }}) == 0);
  CHECK(times_growing_in_100({.mebibytes = warm_up, .seconds = 500, .heap_follows = false}) == 0);
}

// A heap that gains 1 MiB with each sample, a millisecond apart, and is then sampled while level.
sampling::Climb climb_to(Nanos mebibytes, Nanos level_samples = 0) {
  sampling::Climb climb;
  for (Nanos sample = 1; sample <= mebibytes + level_samples; ++sample) {
    climb.note_sample(sample * kMillisecond, std::min(sample, mebibytes) * kMiB);
  }
  return climb;
}

TEST_CASE("the climb forgets the sizes that the heap has fallen below") {
  sampling::Climb climb = climb_to(100);
  CHECK(climb.reached(80 * kMiB).time == 80 * kMillisecond);
  climb.note_sample(kSecond, 50 * kMiB);
  climb.note_sample(2 * kSecond, 100 * kMiB);
  CHECK(climb.reached(40 * kMiB).time == 40 * kMillisecond);
  CHECK(climb.reached(80 * kMiB).time == 2 * kSecond);
  climb.note_sample(3 * kSecond, SIZE_MAX);
  CHECK(climb.reached(SIZE_MAX).samples == 103);
}

TEST_CASE("growth lasted until exit unless the program then idled or went on working") {
  const auto spurt = find_spurt(climb_to(200), 200 * kMiB, 600 * kMillisecond);
  REQUIRE(spurt);
  CHECK(find_growth(*spurt, {50 * kMiB, 50 * kMiB}, 200 * kMiB, kGrain));
  CHECK_FALSE(find_growth(*spurt, {50 * kMiB, 10 * kMiB}, 160 * kMiB, kGrain));
  CHECK_FALSE(find_growth(*spurt, {0, 50 * kMiB}, 50 * kMiB, kGrain));
  CHECK_FALSE(find_spurt(climb_to(200), 200 * kMiB, kSecond));
  CHECK_FALSE(find_spurt(climb_to(200, 100), 200 * kMiB, 300 * kMillisecond));
}

TEST_CASE("a heap that is built again has not grown") {
  sampling::Climb climb = climb_to(200);
  for (Nanos sample = 1; sample <= 200; ++sample) {
    climb.note_sample(kSecond + sample * kMillisecond, sample * kMiB);
  }
  CHECK_FALSE(find_spurt(climb, 200 * kMiB, kSecond + 200 * kMillisecond));
  Checkpoints checkpoints;
  checkpoints.add(128 * kMillisecond, 128 * kMiB);
  CHECK(find_settling(climb, checkpoints, kSecond + 200 * kMillisecond, 200 * kMiB, 200 * kMiB));
}

TEST_CASE("a heap that stopped growing soon after a cycle is known to have settled") {
  Checkpoints checkpoints;
  checkpoints.add(32 * kMillisecond, 32 * kMiB);
  const auto settling = [&](Nanos time) {
    return find_settling(climb_to(64), checkpoints, time, 64 * kMiB, 64 * kMiB);
  };
  CHECK(settling(kSecond) == 62 * kMillisecond);
  CHECK_FALSE(settling(70 * kMillisecond));
}

TEST_CASE("history stays bounded and even, and keeps the latest moment and the longest stop") {
  History history;
  constexpr Nanos kCycles = 100'000;
  for (Nanos cycle = 1; cycle <= kCycles; ++cycle) {
    history.add({.uptime = cycle * kSecond,
                 .live = 0,
                 .lost = static_cast<std::uint64_t>(cycle),
                 .parked = 0,
                 .resident = 0,
                 .longest_stop = cycle == 777 ? 9 : 1});
  }
  const std::span<const Moment> all = history.all();
  CHECK((all.size() >= History::kMost / 2 && all.size() <= History::kMost));
  CHECK(all.back().lost == kCycles);
  CHECK(std::ranges::count(all, 9, &Moment::longest_stop) == 1);
  for (std::size_t index = 1; index < all.size(); ++index) {
    CHECK(all[index].uptime - all[index - 1].uptime < kCycles * kSecond / 200);
  }
}

std::string json_of(FunctionRef<void(JsonWriter&)> write) {
  std::string text;
  const auto append = [&](std::string_view piece) { text += piece; };
  {
    JsonWriter json(append);
    write(json);
  }
  return text;
}

TEST_CASE("JSON strings are valid whatever bytes they are given") {
  const auto quoted = [](std::string_view text) {
    return json_of([&](JsonWriter& json) { json.string(text); });
  };
  CHECK(quoted("a\"\\\n\x7f") == R"("a\"\\\u000a\u007f")");
  CHECK(quoted("\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80") ==
        "\"\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\"");
  for (const std::string_view bad : {"\x80", "\xc0\x80", "\xe0\x80\x80", "\xed\xa0\x80", "\xe2\x82",
                                     "\xf4\x90\x80\x80", "\xf8\x88\x80\x80"}) {
    CHECK(quoted(bad).size() == 2 + bad.size() * std::strlen("\\ufffd"));
  }
  CHECK(quoted(std::string(10'000, 'x')).size() == 10'002);
}

TEST_CASE("growth is seen in a few cycles, however unevenly they fall") {
  using Cycles = std::array<std::pair<Nanos, double>, 5>;  // Milliseconds and MiB.
  for (const Cycles& cycles : {Cycles{{{14, 14}, {50, 30}, {163, 77}, {411, 158}, {565, 194}}},
                               Cycles{{{7, 13}, {17, 26}, {33, 53}, {69, 106}, {462, 194}}}}) {
    leaks::Checkpoints checkpoints;
    leaks::Series series{};
    for (const auto& [time, mebibytes] : cycles) {
      const double bytes = mebibytes * kMiB;
      series[checkpoints.add(time * kMillisecond, bytes)] = {static_cast<float>(bytes), 0};
    }
    CHECK(leaks::find_growth(checkpoints, series, kGrain, 0));
  }
}

}  // namespace
}  // namespace gleaner::leaks
