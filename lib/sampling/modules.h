// The executable and the libraries that stacks have passed through. Each is described when it is
// first met, since it may be unloaded before the report. Descriptions never change or move.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "lib/base/bits.h"
#include "lib/sampling/checked_memory.h"
#include "lib/sampling/exclusive.h"

namespace gleaner::sampling {

using ModuleId = std::uint16_t;
inline constexpr std::size_t kMostModules = 16384;

struct Module {
  std::uint64_t identity;
  const char* path_start;
  std::uint16_t path_size;
  std::uint8_t build_id_size;
  std::array<std::uint8_t, 32> build_id_room;

  [[nodiscard]] std::string_view path() const { return {path_start, path_size}; }
  [[nodiscard]] std::span<const std::uint8_t> build_id() const {
    return {build_id_room.data(), build_id_size};
  }
};

// Where a module lies at present.
struct Placement {
  ModuleId module;
  Range memory;
  Address bias;
  Address unwind_tables;  // Its .eh_frame_hdr, or 0.
};

// Takes none of the loader's locks.
std::optional<Placement> locate(const Exclusive& exclusive, Address code, CheckedMemory& memory);

// Any thread may call these.
std::size_t module_count();
const Module& module_at(ModuleId id);

// As of the first call, which should come before any chroot.
std::string_view executable_path(const Exclusive& exclusive);

// A return address, as a module and an address in its file, or else as it is.
class Frame {
 public:
  constexpr Frame() = default;
  constexpr explicit Frame(Address absolute) : word_(absolute & kOffsetMask) {}
  constexpr Frame(ModuleId module, Address offset)
      : word_((module + Address{1}) << kModuleShift | (offset & kOffsetMask)) {}

  [[nodiscard]] constexpr std::optional<ModuleId> module() const {
    if (word_ >> kModuleShift == 0) return std::nullopt;
    return (word_ >> kModuleShift) - 1;
  }
  [[nodiscard]] constexpr Address offset() const { return word_ & kOffsetMask; }
  [[nodiscard]] constexpr std::uint64_t word() const { return word_; }
  constexpr bool operator==(const Frame&) const = default;

 private:
  static constexpr unsigned kModuleShift = 48;
  static constexpr Address kOffsetMask = (Address{1} << kModuleShift) - 1;

  std::uint64_t word_ = 0;
};

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * kGoldenRatio;
  return hash ^ hash >> 32;
}

}  // namespace gleaner::sampling
