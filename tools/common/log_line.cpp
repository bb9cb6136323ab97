#include "tools/common/log_line.h"

#include <simdjson.h>

#include <algorithm>

namespace gleaner::tools {
namespace {

constexpr std::size_t kAbsent = std::string_view::npos;

// In `shape`, 9 stands for a digit, _ for a digit or a space, and A for a letter.
bool starts_like(std::string_view text, std::string_view shape) {
  const auto fits = [](char wanted, char letter) {
    const bool digit = letter >= '0' && letter <= '9';
    if (wanted == '9') return digit;
    if (wanted == '_') return digit || letter == ' ';
    if (wanted == 'A') return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
    return letter == wanted;
  };
  return text.size() >= shape.size() && std::equal(shape.begin(), shape.end(), text.begin(), fits);
}

// Drops the word in which `position` lies, all before it, and one space.
void skip_word_at(std::string_view& text, std::size_t position) {
  const std::size_t space = text.find(' ', position);
  text.remove_prefix(space == kAbsent ? text.size() : space + 1);
}

bool skip_time(std::string_view& text) {
  for (const std::string_view shape :
       {"9999-99-99T99:99:99", "9999-99-99 99:99:99", "AAA _9 99:99:99",
        "AAA 9999-99-99 99:99:99 A", "9999999999.999", "[____9.999999]"}) {
    if (!starts_like(text, shape)) continue;
    skip_word_at(text, shape.size());
    return true;
  }
  return false;
}

// `web-1  | ` from Docker Compose, and `[pod/web-1/app] ` from kubectl.
void skip_container(LogLine& line) {
  const std::string_view word = line.text.substr(0, line.text.find(' '));
  const std::size_t next = line.text.find_first_not_of(' ', word.size());
  const bool compose = starts_like(word, "A") && next != kAbsent && line.text[next] == '|';
  if (!compose && !word.starts_with("[pod/")) return;
  line.source = word;
  skip_word_at(line.text, compose ? next : 0);
}

// What follows the time: `stderr F ` in a Kubernetes node's files, or `host redis[412]: `.
void skip_origin(LogLine& line) {
  if (starts_like(line.text, "stdAAA F ") || starts_like(line.text, "stdAAA P ")) {
    line.partial = line.text[7] == 'P';
    line.text.remove_prefix(9);
    return;
  }
  const std::size_t host_end = line.text.find(' ');
  if (host_end == kAbsent || host_end == 0) return;
  if (line.text.substr(0, host_end).find_first_of("{}[]\":") != kAbsent) return;
  const std::size_t tag_end = std::min(line.text.find(' ', host_end + 1), line.text.size());
  if (line.text[tag_end - 1] != ':') return;
  line.source = line.text.substr(0, tag_end - 1);
  skip_word_at(line.text, tag_end);
}

// Docker's json-file driver, and `journalctl -o json`.
void unwrap_json(LogLine& line, std::string& storage) {
  static simdjson::dom::parser parser;
  simdjson::dom::object record;
  if (parser.parse(line.text.data(), line.text.size()).get(record)) return;
  std::string_view message;
  std::string_view process;
  if (!record["log"].get(message)) {
    line.partial = !message.ends_with('\n');
  } else if (record["MESSAGE"].get(message)) {
    return;
  }
  if (record["_PID"].get(process)) process = {};
  while (message.ends_with('\n') || message.ends_with('\r')) message.remove_suffix(1);
  storage.assign(message).append(process);
  line.text = std::string_view(storage).substr(0, message.size());
  line.source = std::string_view(storage).substr(message.size());
}

}  // namespace

LogLine unwrap_log_line(std::string_view text, std::string& storage) {
  LogLine line{.text = text, .source = {}};
  if (text.starts_with('{')) {
    const bool wrapped = text.starts_with(R"({"log":)") || text.find(R"("__CURSOR")") != kAbsent;
    if (wrapped) unwrap_json(line, storage);
    return line;
  }
  skip_container(line);
  if (skip_time(line.text)) skip_origin(line);
  return line;
}

}  // namespace gleaner::tools
