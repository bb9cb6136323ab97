#include "scanner/leaks/json_writer.h"

#include <utility>

#include "lib/report/utf8.h"

namespace gleaner::leaks {
namespace {

// Of the character that starts `text`, or 0 if none does.
std::size_t character_length(std::string_view text) {
  return first_character(text).value_or(Character{}).length;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  string(name);
  put(':');
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::new_line() {
  if (std::exchange(needs_comma_, false)) put(',');
  put('\n');
  return *this;
}

void JsonWriter::number(std::uint64_t value) {
  std::array<char, 20> digits{};
  std::size_t start = digits.size();
  do {
    digits[--start] = static_cast<char>('0' + value % 10);
    value /= 10;
  } while (value != 0);
  literal({&digits[start], digits.size() - start});
}

void JsonWriter::literal(std::string_view text) {
  separate();
  put(text);
}

void JsonWriter::string(std::string_view text) {
  literal("\"");
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const auto first = static_cast<std::uint8_t>(text.front());
    if (length == 0) {
      put("\\ufffd");
    } else if (first < ' ' || first == 0x7f) {
      put("\\u00");
      put_hex(first);
    } else {
      if (first == '"' || first == '\\') put('\\');
      put({text.data(), length});
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  put('"');
}

void JsonWriter::hex(std::span<const std::uint8_t> bytes) {
  literal("\"");
  for (const std::uint8_t byte : bytes) put_hex(byte);
  put('"');
}

void JsonWriter::enclose(char open, FunctionRef<void()> inside, char close) {
  separate();
  put(open);
  needs_comma_ = false;
  inside();
  put(close);
  needs_comma_ = true;
}

void JsonWriter::separate() {
  if (std::exchange(needs_comma_, true)) put(',');
}

void JsonWriter::put(char letter) {
  if (size_ == buffer_.size()) flush();
  buffer_[size_++] = letter;
}

void JsonWriter::put(std::string_view text) {
  for (const char letter : text) put(letter);
}

void JsonWriter::put_hex(std::uint8_t byte) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  put(kDigits[byte >> 4]);
  put(kDigits[byte & 15]);
}

void JsonWriter::flush() {
  if (size_ > 0) sink_({buffer_.data(), std::exchange(size_, 0)});
}

}  // namespace gleaner::leaks
