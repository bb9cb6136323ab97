// Builds one object of JSON, member by member.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>

#include "tools/common/format.h"

namespace gleaner::tools::trace {

inline void add_item(std::string& list, const std::string& item) {
  list.append(list.empty() ? "" : ",") += item;
}

class Object {
 public:
  Object& raw(std::string_view key, const std::string& json) {
    add_item(members_, quoted_safe(key) + ":" + json);
    return *this;
  }
  // What is not known is left out.
  Object& text(std::string_view key, std::string_view value) {
    return value.empty() ? *this : raw(key, quoted_safe(value));
  }
  Object& number(std::string_view key, std::optional<double> value, int places = 0) {
    return value ? raw(key, fmt::format("{:.{}f}", *value, places)) : *this;
  }
  [[nodiscard]] std::string close() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

}  // namespace gleaner::tools::trace
