// Writes JSON to a sink in pieces, without allocating.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "lib/base/function_ref.h"

namespace gleaner::leaks {

using Sink = FunctionRef<void(std::string_view)>;

bool is_utf8(std::string_view text);

class JsonWriter {
 public:
  explicit JsonWriter(Sink sink) : sink_(sink) {}
  JsonWriter(const JsonWriter&) = delete;
  ~JsonWriter() { flush(); }

  // Names the next value, inside an object.
  JsonWriter& key(std::string_view name);

  void object(FunctionRef<void()> members) { enclose('{', members, '}'); }
  void array(FunctionRef<void()> elements) { enclose('[', elements, ']'); }
  void number(std::uint64_t value);
  void literal(std::string_view text);
  void boolean(bool value) { literal(value ? "true" : "false"); }
  // Each byte that is not valid UTF-8 becomes U+FFFD.
  void string(std::string_view text);
  void hex(std::span<const std::uint8_t> bytes);
  // The next value starts a line.
  JsonWriter& new_line();

 private:
  void enclose(char open, FunctionRef<void()> inside, char close);
  void separate();
  void put(char letter);
  void put(std::string_view text);
  void put_hex(std::uint8_t byte);
  void flush();

  Sink sink_;
  bool needs_comma_ = false;
  std::size_t size_ = 0;
  std::array<char, 2048> buffer_{};
};

}  // namespace gleaner::leaks
