#include "tools/common/input.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "tools/common/error.h"
#include "tools/common/format.h"

namespace gleaner::tools {
namespace {

constexpr unsigned kBlockSize = 256 * 1024;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

void refuse_other_containers(std::string_view start, const std::string& name) {
  constexpr std::array<std::array<std::string_view, 3>, 5> kContainers{{
      {"\xfd\x37zXZ", "compressed by xz", "xzcat"},
      {"\x28\xb5\x2f\xfd", "compressed by zstd", "zstdcat"},
      {"BZh9", "compressed by bzip2", "bzcat"},
      {"PK\x03\x04", "a zip archive", "unzip -p"},
      {"LPKSHHRH", "a binary journal", "journalctl --file"},
  }};
  for (const auto& [magic, what, reader] : kContainers) {
    if (!start.starts_with(magic)) continue;
    throw Error(fmt::format("{} is {}: pipe it in through `{}`, and name `-`", name, what, reader));
  }
}

// Without a byte order mark, the zeros beside the first two ASCII letters give UTF-16 away.
const char* utf16_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe")) return "UTF-16LE";
  if (start.starts_with("\xfe\xff")) return "UTF-16BE";
  if (start.size() < 4) return nullptr;
  if (start[0] != 0 && start[1] == 0 && start[2] != 0 && start[3] == 0) return "UTF-16LE";
  if (start[0] == 0 && start[1] != 0 && start[2] == 0 && start[3] != 0) return "UTF-16BE";
  return nullptr;
}

// As progress bars leave them. One at the very end waits for what follows it.
void end_lines_at_lone_returns(std::string& text, std::size_t from) {
  for (std::size_t at = text.find('\r', from); at < text.size() - 1 && at != std::string::npos;
       at = text.find('\r', at + 1)) {
    if (text[at + 1] != '\n' && text[at + 1] != '\r') text[at] = '\n';
  }
}

}  // namespace

std::string input_name(const std::string& path) { return path == "-" ? "standard input" : path; }

Input::Input(const std::string& path) : name_(input_name(path)) {
  const int descriptor = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status {};
  if (descriptor < 0 || fstat(descriptor, &status) != 0) {
    const int error = errno;
    throw system_error("cannot open " + name_, error);
  }
  file_.reset(gzdopen(descriptor, "rb"));
  if (!file_) throw std::bad_alloc();
  gzbuffer(file_.get(), kBlockSize / 4);
  if (isatty(descriptor) == 0) progress_.emplace("Reading " + name_, status.st_size);
}

std::optional<LogLine> Input::next_line() {
  joined_.clear();
  while (std::optional<std::string_view> raw = next_raw_line()) {
    // Files that were joined have a mark each, and copytruncate leaves a run of zeros.
    if (raw->starts_with(kByteOrderMark)) raw->remove_prefix(kByteOrderMark.size());
    raw->remove_prefix(std::min(raw->find_first_not_of('\0'), raw->size()));
    LogLine line = unwrap_log_line(*raw, unwrapped_);
    if (!line.partial && joined_.empty()) return line;
    line.text = joined_.append(line.text);
    if (!line.partial) return line;
  }
  if (joined_.empty()) return std::nullopt;
  return LogLine{.text = joined_, .source = {}};
}

std::optional<std::string_view> Input::next_raw_line() {
  std::size_t length = std::string_view(text_).substr(position_).find('\n');
  while (length == std::string::npos) {
    const std::size_t searched = text_.size() - position_;
    if (read_more()) {
      length = text_.find('\n', searched > 0 ? searched - 1 : 0);
    } else if (text_.empty()) {
      return std::nullopt;
    } else {
      length = text_.size();
    }
  }
  std::string_view line(text_.data() + position_, length);
  position_ = std::min(position_ + length + 1, text_.size());
  ++line_number_;
  while (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

// Moves the unread text to the front, and adds to it. Returns false at the end of the file.
bool Input::read_more() {
  text_.erase(0, std::exchange(position_, 0));
  if (!file_) return false;
  const std::size_t kept = text_.size();
  text_.resize(kept + kBlockSize);
  const int count = gzread(file_.get(), text_.data() + kept, kBlockSize);
  const int system_code = errno;
  text_.resize(kept + std::max(count, 0));
  if (count <= 0) {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    file_.reset();
    progress_.reset();
    if (code == Z_ERRNO) throw system_error("cannot read " + name_, system_code);
    if (count < 0) throw Error(name_ + " is a damaged gzip file");
    if (code == Z_BUF_ERROR) print_note(name_ + " is a gzip file that was cut short");
    return false;
  }
  if (!std::exchange(started_, true)) choose_encoding();
  if (utf16_) convert_from(kept);
  end_lines_at_lone_returns(text_, kept > 0 ? kept - 1 : 0);
  if (progress_) progress_->update(gzoffset(file_.get()));
  return true;
}

void Input::choose_encoding() {
  refuse_other_containers(text_, name_);
  const char* encoding = utf16_encoding(text_);
  if (encoding == nullptr) return;
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (converter == reinterpret_cast<iconv_t>(-1)) throw Error("iconv cannot read UTF-16 here");
  utf16_.reset(converter);
}

void Input::convert_from(std::size_t start) {
  unconverted_.append(text_, start);
  text_.resize(start + 2 * unconverted_.size());
  char* from = unconverted_.data();
  char* to = text_.data() + start;
  std::size_t left = unconverted_.size();
  std::size_t room = text_.size() - start;
  if (iconv(utf16_.get(), &from, &left, &to, &room) == std::size_t(-1) && errno == EILSEQ) {
    throw Error(name_ + " starts as UTF-16 but does not go on as such");
  }
  text_.resize(text_.size() - room);
  unconverted_.erase(0, unconverted_.size() - left);
}

}  // namespace gleaner::tools
