// Sizes, durations and percentages are all a decimal number and a unit from a table.
#include "lib/config/parse.h"

#include <algorithm>
#include <array>
#include <span>

namespace gleaner {
namespace {

struct Unit {
  std::string_view spellings;  // Separated by spaces.
  std::uint64_t scale;
};

constexpr std::array kSizeUnits{
    Unit{"b byte bytes", 1},   Unit{"k kb ki kib", kKiB},        Unit{"m mb mi mib", kMiB},
    Unit{"g gb gi gib", kGiB}, Unit{"t tb ti tib", 1024 * kGiB},
};

constexpr std::array kTimeUnits{
    Unit{"ns nsec", 1},
    Unit{"us usec \u00b5s \u03bcs", kMicrosecond},  // The micro sign and the Greek letter.
    Unit{"ms msec", kMillisecond},
    Unit{"s sec secs second seconds", kSecond},
    Unit{"m min mins minute minutes", kSecond * 60},
    Unit{"h hr hrs hour hours", kSecond * 3600},
    Unit{"d day days", kSecond * 3600 * 24},
};

constexpr std::array kPercentUnits{Unit{"%", 1}};

bool is_space(char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_in_unit(char letter) { return !is_space(letter) && !is_digit(letter) && letter != '.'; }

bool same_letter(char one, char other) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  };
  return lower(one) == lower(other);
}

bool same_word(std::string_view one, std::string_view other) {
  return std::ranges::equal(one, other, same_letter);
}

// Cuts the leading letters that `belongs` accepts off `text`, and returns them.
std::string_view take_while(std::string_view& text, bool (*belongs)(char)) {
  const std::string_view taken(text.begin(), std::ranges::find_if_not(text, belongs));
  text.remove_prefix(taken.size());
  return taken;
}

std::optional<std::uint64_t> scale_of(std::string_view name, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    for (std::string_view rest = unit.spellings; !rest.empty(); take_while(rest, is_space)) {
      if (same_word(take_while(rest, is_in_unit), name)) return unit.scale;
    }
  }
  return std::nullopt;
}

// The product `whole.fraction * scale`, rounded down, unless it overflows.
std::optional<std::uint64_t> scaled(std::string_view whole, std::string_view fraction,
                                    std::uint64_t scale) {
  const auto worth = [scale](char digit) { return scale * static_cast<unsigned>(digit - '0'); };
  std::uint64_t total = 0;
  for (const char digit : whole) {
    if (__builtin_mul_overflow(total, 10, &total)) return std::nullopt;
    if (__builtin_add_overflow(total, worth(digit), &total)) return std::nullopt;
  }
  std::uint64_t part = 0;
  for (; !fraction.empty(); fraction.remove_suffix(1)) part = (part + worth(fraction.back())) / 10;
  if (__builtin_add_overflow(total, part, &total)) return std::nullopt;
  return total;
}

enum class BareNumber : std::uint8_t { kRefused, kWhole };

// Cuts one number and its unit off `text`.
std::optional<std::uint64_t> take_quantity(std::string_view& text, std::span<const Unit> units,
                                           BareNumber bare) {
  const std::string_view whole = take_while(text, is_digit);
  std::string_view fraction;
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    fraction = take_while(text, is_digit);
  }
  if (whole.empty() && fraction.empty()) return std::nullopt;
  take_while(text, is_space);
  const std::string_view unit = take_while(text, is_in_unit);
  take_while(text, is_space);

  // "1.5" is a size whose unit was forgotten, not a byte and a half.
  if (unit.empty() && bare == BareNumber::kWhole && fraction.empty()) return scaled(whole, {}, 1);
  const std::optional<std::uint64_t> scale = scale_of(unit, units);
  return scale ? scaled(whole, fraction, *scale) : std::nullopt;
}

}  // namespace

std::string_view unwrap(std::string_view text) {
  while (true) {
    take_while(text, is_space);
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                        (text.front() == '"' || text.front() == '\'');
    if (!quoted) return text;
    text.remove_prefix(1);
    text.remove_suffix(1);
  }
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words,
                             [text](std::string_view word) { return same_word(text, word); });
}

std::optional<bool> parse_switch(std::string_view text) {
  if (is_one_of(text, {"1", "on", "yes", "y", "true", "enable", "enabled"})) return true;
  if (is_one_of(text, {"0", "off", "no", "n", "false", "disable", "disabled"})) return false;
  return std::nullopt;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const std::optional<std::uint64_t> bytes = take_quantity(text, kSizeUnits, BareNumber::kWhole);
  if (!bytes || !text.empty()) return std::nullopt;
  return std::min(*bytes, kLargestSize);
}

std::optional<Nanos> parse_duration(std::string_view text) {
  Nanos total = 0;
  while (!text.empty()) {
    const std::optional<std::uint64_t> part = take_quantity(text, kTimeUnits, BareNumber::kRefused);
    if (!part || *part > static_cast<std::uint64_t>(kLongestDuration - total)) return std::nullopt;
    total += static_cast<Nanos>(*part);
  }
  if (total == 0) return std::nullopt;
  return total;
}

std::optional<std::uint64_t> parse_percent(std::string_view text) {
  const std::optional<std::uint64_t> share = take_quantity(text, kPercentUnits, BareNumber::kWhole);
  if (!share || !text.empty() || *share > kLargestPercent) return std::nullopt;
  return share;
}

// The longest common subsequence, as a share of both lengths. Unlike an edit distance, this leads
// from a fragment such as DIR to SPILL_DIR and not to whichever name is shortest.
std::size_t likeness(std::string_view typed, std::string_view known) {
  constexpr std::size_t kLettersCompared = 32;
  const std::size_t letters = std::min(known.size(), kLettersCompared);
  std::array<std::size_t, kLettersCompared + 1> common{};  // By the length of a prefix of `known`.
  for (const char letter : typed) {
    std::size_t diagonal = 0;
    for (std::size_t i = 0; i < letters; ++i) {
      const std::size_t above = common[i + 1];
      common[i + 1] = same_letter(letter, known[i]) ? diagonal + 1 : std::max(above, common[i]);
      diagonal = above;
    }
  }
  return common[letters] * 2000 / std::max<std::size_t>(typed.size() + known.size(), 1);
}

}  // namespace gleaner
