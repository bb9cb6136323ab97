// The unlinked file that parked pages are mapped from. Only the collector uses it.
//
// A page's offset follows its address, so that neighbours merge into one mapping.
//
// Invariant [spilled-once]: a range of a file that was ever mapped is never written again, since a
// forked child may still map it. A page that is parked a second time goes to a new file.
#pragma once

#include <optional>

#include "lib/config/config.h"
#include "lib/heap/page_set.h"
#include "lib/os/file.h"

namespace gleaner::parking {

class SpillFile {
 public:
  // Each returns false if leaks must stay in memory for now, and warns of that the first time.

  // Gets ready to write `bytes`, up to the address `end`. `reused` says that one of the pages was
  // mapped from the present file before.
  bool prepare(const Config& config, std::size_t bytes, Address end, bool reused);
  // `copy` holds the contents of `pages`.
  bool write(Range pages, const char* copy);
  // Puts all that was written on the disk, and takes it out of the page cache.
  bool flush();

  // The file system may hold on to pages for a while after a flush, so each cycle tries again.
  void evict() const;

  [[nodiscard]] bool was_mapped(Range pages) const { return mapped_.overlaps(pages); }

  [[nodiscard]] std::size_t written() const { return written_; }
  // What written() may reach. Zero if the directory will not do.
  [[nodiscard]] std::size_t limit(const Config& config) const;

  // Replaces `pages` with what was written for them. On failure they may have been unmapped.
  bool map(Range pages);

  // For a new collector, which has none of the old one's descriptors.
  void begin_afresh(const Config& config);

 private:
  bool open(const Config& config);
  bool refuse(std::string_view why);
  bool holds_pages_in_memory();
  bool lets_pages_go();

  os::File file_;
  os::File directory_;  // Kept open, to outlast a chroot.
  std::string_view directory_name_;
  std::size_t size_ = 0;
  std::size_t written_ = 0;  // By this process and its ancestors, to all of their files.
  std::optional<std::size_t> last_written_;  // An offset, until it is flushed.
  heap::PageSet mapped_;
  heap::PageSet tried_;       // Written, and not mapped.
  int failed_evictions_ = 0;  // Negative once one has succeeded.
  bool hopeless_ = false;
  bool warned_ = false;
};

}  // namespace gleaner::parking
