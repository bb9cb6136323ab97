// Reads a text file, or standard input for `-`, as people save it: compressed by gzip, in UTF-16,
// with a byte order mark or Windows line ends, or wrapped by a log collector.
#pragma once

#include <iconv.h>
#include <zlib.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tools/common/log_line.h"
#include "tools/common/progress.h"

namespace gleaner::tools {

// Throws Error if the file cannot be read, or is compressed in some other way.
class Input {
 public:
  explicit Input(const std::string& path);

  // The next line, without its end or its log's wrapping. It is valid until the next call.
  std::optional<LogLine> next_line();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t line_number() const { return line_number_; }

 private:
  std::optional<std::string_view> next_raw_line();
  bool read_more();
  void choose_encoding();
  void convert_from(std::size_t start);

  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, iconv_close};
  std::optional<Progress> progress_;
  std::string unconverted_;
  std::string text_;
  std::size_t position_ = 0;
  std::string unwrapped_;
  std::string joined_;
  std::size_t line_number_ = 0;
  bool started_ = false;
};

// For messages: the path, or "standard input".
std::string input_name(const std::string& path);

}  // namespace gleaner::tools
