// The allocator from outside, against a std::map of the blocks that it has handed out.
#include "lib/heap/allocator.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "lib/heap/large_block.h"
#include "lib/os/file.h"
#include "lib/sampling/sampler.h"
#include "tests/unit/heap/test_heap.h"

namespace gleaner::heap {
namespace {

constinit thread_local std::size_t reported_growth = 0;
constinit thread_local Range last_made_new;
constinit thread_local void* to_park = nullptr;

// What a cycle does to a block that is alone in its span, and whose pointer was hidden from the
// mark.
void park_if_asked() {
  if (to_park == nullptr) return;
  LockedSpan span(address_of(std::exchange(to_park, nullptr)));
  span->states()[0].set(State::kParked);
  if (span.claim()) span.make_dormant();
}

// A bin may still have a sample planned after a test has switched sampling off again.
void sample_if_on(Address block, std::size_t bytes) {
  if (policy.chance_per_byte.get() != 0) sampling::take_sample(block, bytes);
}

}  // namespace

// For the whole test program.
constinit const Hooks hooks{
    .grew = [](std::size_t bytes) { reported_growth += bytes, park_if_asked(); },
    .made_new = [](Range block) { last_made_new = block; },
    .sampled = sample_if_on};

namespace {

// Any number of threads may step it. They call the heap outside the model's lock.
class Model {
 public:
  void run(std::uint64_t seed, int steps) {
    Random random(seed);
    for (int step = 0; step < steps; ++step) {
      // The heap swells and shrinks, so that spans fill, empty and change class.
      const bool swelling = step / 2000 % 2 == 0;
      if (random.below(10) < (swelling ? 6U : 3U)) {
        create(random);
      } else if (const std::optional<Block> block = withdraw(random.next())) {
        one_in(random, 4) ? resize(random, *block) : deallocate(pointer_to(block->memory.start));
      }
    }
  }

  // Frees what is left, and returns the first promise that was broken.
  std::string finish() {
    while (const std::optional<Block> block = withdraw(0)) {
      deallocate(pointer_to(block->memory.start));
    }
    expect(EmptyHeap::invalid_frees() == 0, "every free is taken as valid");
    return fault_;
  }

 private:
  struct Block {
    Range memory;  // All that is usable.
    int fill;
    std::size_t place;  // In starts_.
  };

  static std::size_t any_size(Random& random) {
    if (one_in(random, 2000)) return random.below(6 * kMiB);
    if (one_in(random, 50)) return random.below(2 * kMaxSmallSize);
    if (one_in(random, 50)) return pick(random, kShapes).size + random.below(2);
    return any_magnitude(random, 16 * kKiB);
  }

  void create(Random& random) {
    const std::size_t bytes = any_size(random);
    std::size_t alignment = kMinAlignment;
    void* block = nullptr;
    if (one_in(random, 8)) {
      alignment = std::size_t{1} << random.below(one_in(random, 8) ? 22 : 13);
      block = allocate_aligned(bytes, alignment);
    } else if (one_in(random, 6)) {
      block = allocate_zeroed(bytes);
      expect(is_filled_with(Range::sized(address_of(block), bytes), 0), "calloc gives zeros");
    } else {
      block = allocate(bytes);
    }
    expect(address_of(block) % alignment == 0, "a block is aligned as asked");
    expect(usable_size(block) == size_granted(bytes, alignment), "size_granted foretells the size");
    enter(random, block, bytes);
  }

  void resize(Random& random, const Block& old) {
    const std::size_t size = old.memory.size();
    const std::size_t bytes = 1 + (one_in(random, 2) ? any_size(random) : random.below(size * 2));
    void* block = reallocate(pointer_to(old.memory.start), bytes);
    expect(is_filled_with(Range::sized(address_of(block), std::min(bytes, size)), old.fill),
           "realloc keeps the contents");
    enter(random, block, bytes);
  }

  void enter(Random& random, void* block, std::size_t bytes) {
    const Range memory = Range::sized(address_of(block), usable_size(block));
    expect(block != nullptr && memory.start % kMinAlignment == 0, "every block is aligned");
    expect(memory.size() >= bytes, "a block is as large as asked");
    const int fill = static_cast<int>(random.between(1, 255));
    std::memset(block, fill, memory.size());
    const std::lock_guard lock(mutex_);
    const auto above = blocks_.lower_bound(memory.start);
    const bool alone = (above == blocks_.end() || above->first >= memory.end) &&
                       (above == blocks_.begin() || prev(above)->second.memory.end <= memory.start);
    expect(alone, "no address has two owners");
    if (!alone) return;
    blocks_[memory.start] = {memory, fill, starts_.size()};
    starts_.push_back(memory.start);
  }

  std::optional<Block> withdraw(std::uint64_t choice) {
    std::unique_lock lock(mutex_);
    if (starts_.empty()) return std::nullopt;
    const Block block = blocks_.at(starts_[choice % starts_.size()]);
    blocks_.at(starts_.back()).place = block.place;
    starts_[block.place] = starts_.back();
    starts_.pop_back();
    blocks_.erase(block.memory.start);
    lock.unlock();
    expect(is_filled_with(block.memory, block.fill), "a block keeps its contents");
    expect(usable_size(pointer_to(block.memory.start)) == block.memory.size(),
           "a block keeps its size");
    return block;
  }

  void expect(bool kept, const char* promise) {
    if (!kept) std::call_once(faulted_, [&] { fault_ = promise; });
  }

  std::mutex mutex_;
  std::map<Address, Block> blocks_;
  std::vector<Address> starts_;
  std::once_flag faulted_;
  std::string fault_ = "none";
};

TEST_CASE_FIXTURE(EmptyHeap, "random calls of all sizes agree with a map of the blocks") {
  for (const Padding padding : {kNoPadding, kPaddingFrom<256>, kPaddingFrom<0>}) {
    CAPTURE(padding.from);
    policy.padding = padding;
    Model model;
    model.run(padding.from, 40'000);
    CHECK(model.finish() == "none");
  }
}

TEST_CASE_FIXTURE(EmptyHeap, "a pointer just past a padded block lies in that block's slot") {
  for (const Padding padding : {kPaddingFrom<0>, kPaddingFrom<256>}) {
    policy.padding = padding;
    std::vector<std::size_t> sizes{kMiB};
    for (const ClassShape shape : kShapes) sizes.push_back(shape.size);
    for (const std::size_t bytes : sizes) {
      if (bytes == 0 || bytes < padding.from) continue;
      INFO(bytes, " bytes, padding from ", padding.from);
      for (void* block : {allocate(bytes), allocate_zeroed(bytes), allocate_aligned(bytes, 64),
                          reallocate(allocate(bytes - 1), bytes)}) {
        CHECK(block_around(address_of(block) + bytes).start == address_of(block));
        deallocate(block);
      }
    }
  }
}

TEST_CASE_FIXTURE(EmptyHeap, "scrubbing and lanes can be switched while blocks are in use") {
  Model model;
  Random random(2);
  for (int round = 0; round < 12; ++round) {
    for (ClassPolicy& of_class : policy.classes) {
      of_class.scrub.set(static_cast<Scrub>(random.below(3)));
      of_class.lane_salt.set(random.below(3));
    }
    model.run(random.next(), 800);
  }
  CHECK(model.finish() == "none");
}

TEST_CASE_FIXTURE(EmptyHeap, "threads that free each other's blocks and exit agree with the map") {
  Model model;
  for (int generation = 0; generation < 3; ++generation) {
    std::array<std::jthread, 4> threads;
    for (std::size_t index = 0; index < threads.size(); ++index) {
      threads[index] = std::jthread([&, index] { model.run(10 * generation + index, 12'000); });
    }
  }
  CHECK(model.finish() == "none");
}

TEST_CASE_FIXTURE(EmptyHeap, "a thread leaves only its tiny bins to the next, until a flush") {
  std::thread([] {
    for (const std::size_t bytes : {std::size_t{40}, 100 * kKiB}) deallocate(allocate(bytes));
  }).join();
  CHECK(page_heap.active_bytes() == kUnitSize);
  std::thread([] { deallocate(allocate(40)); }).join();
  CHECK(page_heap.active_bytes() == kUnitSize);
  flush_ended_threads();
  CHECK(page_heap.active_bytes() == 0);
}

TEST_CASE_FIXTURE(EmptyHeap, "a scrubbed class hands out nothing of a block's last owner") {
  for (ClassPolicy& of_class : policy.classes) of_class.scrub.set(Scrub::kAlways);
  for (const std::size_t bytes : {std::size_t{40}, 3 * kKiB, 100 * kKiB, 300 * kKiB}) {
    CAPTURE(bytes);
    std::vector<void*> blocks(std::min<std::size_t>(kMiB / bytes, 500));
    for (int round = 0; round < 3; ++round) {
      for (void*& block : blocks) {
        block = allocate(bytes);
        REQUIRE(is_filled_with(Range::sized(address_of(block), usable_size(block)), 0));
        std::memset(block, 0xff, usable_size(block));
      }
      for (void* block : blocks) deallocate(block);
    }
  }
}

TEST_CASE_FIXTURE(EmptyHeap, "a class that grows does not pass a temporary's contents to a leak") {
  for (ClassPolicy& of_class : policy.classes) of_class.scrub.set(Scrub::kWhileGrowing);
  forget_greatest_sizes();
  for (const std::size_t bytes : {std::size_t{40}, 3 * kKiB, 100 * kKiB, 300 * kKiB}) {
    CAPTURE(bytes);
    std::vector<void*> leaks(4 * kMiB / bytes);
    for (void*& leak : leaks) {
      deallocate(std::memset(allocate(bytes), 0xff, bytes));
      leak = allocate(bytes);
      REQUIRE(is_filled_with(Range::sized(address_of(leak), bytes), 0));
    }
    for (void* leak : leaks) deallocate(leak);
  }
}

TEST_CASE_FIXTURE(EmptyHeap, "large blocks that grow in size and not in number are not scrubbed") {
  policy.classes[kLargeClass].scrub.set(Scrub::kWhileGrowing);
  forget_greatest_sizes();
  page_heap.release_down_to(0);
  for (int round = 0; round < 8; ++round) {
    deallocate(std::memset(allocate(2 * kMiB), 0xff, 2 * kMiB));
  }
  const Range used = page_heap.take({.units = 3 * kMiB / kUnitSize});
  std::memset(pointer_to(used.start), 0xff, used.size());
  page_heap.give(used);
  void* larger = allocate(3 * kMiB);
  CHECK(is_filled_with(Range::sized(address_of(larger), 3 * kMiB), 0xff));
  deallocate(larger);
}

TEST_CASE_FIXTURE(EmptyHeap, "an impossible request fails with ENOMEM and harms nothing") {
  void* block = std::memset(allocate(kMiB), 7, kMiB);
  const auto is_refused = [](void* result) {
    return result == nullptr && std::exchange(errno, 0) == ENOMEM;
  };
  for (const std::size_t bytes : {SIZE_MAX, SIZE_MAX - kUnitSize, os::kMaxHeapBytes + 1}) {
    CAPTURE(bytes);
    errno = 0;
    CHECK(is_refused(allocate(bytes)));
    CHECK(is_refused(allocate_zeroed(bytes)));
    CHECK(is_refused(allocate_aligned(bytes, kPageSize)));
    CHECK(is_refused(reallocate(block, bytes)));
  }
  CHECK(is_refused(allocate_aligned(1, std::size_t{1} << 63)));
  CHECK(is_filled_with(Range::sized(address_of(block), kMiB), 7));
  deallocate(block);
}

TEST_CASE_FIXTURE(EmptyHeap, "a double free is counted and gives no address to two owners") {
  for (const std::size_t bytes : {std::size_t{24}, 5 * kKiB, 100 * kKiB, kMiB}) {
    CAPTURE(bytes);
    const std::uint64_t before = invalid_frees();
    void* block = allocate(bytes);
    deallocate(block);
    deallocate(block);
    std::thread(deallocate, block).join();
    flush_this_thread();
    deallocate(block);  // Its span has gone by now.
    CHECK(invalid_frees() - before == 3);
    CHECK(usable_size(block) == 0);

    const std::set<void*> owners{allocate(bytes), allocate(bytes), allocate(bytes)};
    CHECK(owners.size() == 3);
    for (void* owned : owners) deallocate(owned);
  }
}

TEST_CASE_FIXTURE(EmptyHeap, "freeing any address of a span but a block's start frees nothing") {
  for (const std::size_t bytes : {std::size_t{40}, 3 * kKiB - 1, 90 * kKiB, 300 * kKiB}) {
    CAPTURE(bytes);
    const std::uint64_t before = invalid_frees();
    const Address block = address_of(allocate(bytes));
    const Range span = page_map.at(block).span().memory();
    for (Address at = span.start; at < span.end; at += 8) {
      deallocate(pointer_to(at == block ? at + 1 : at));
    }
    CHECK(invalid_frees() - before == span.size() / 8);
    CHECK(state_of(block) == State::kNew);
    CHECK(usable_size(pointer_to(block + kMinAlignment)) == 0);
    deallocate(pointer_to(block));
  }
}

#ifdef __aarch64__
TEST_CASE_FIXTURE(EmptyHeap, "a pointer with a tag in its top byte can be resized and freed") {
  const auto tagged = [](void* block) {
    return pointer_to<char>(address_of(block) | 0xa7UL << 56);
  };
  for (const std::size_t bytes : {std::size_t{100}, kMiB}) {
    char* block = tagged(allocate(bytes));
    block[bytes - 1] = 'x';
    CHECK(usable_size(block) >= bytes);
    block = tagged(reallocate(block, 4 * bytes));
    CHECK(block[bytes - 1] == 'x');
    deallocate(block);
    CHECK(usable_size(block) == 0);
  }
  CHECK(invalid_frees() == 0);
}
#endif

TEST_CASE_FIXTURE(EmptyHeap, "freeing null is nothing, and freeing foreign memory is ignored") {
  deallocate(allocate(1));
  deallocate(nullptr);
  CHECK(invalid_frees() == 0);
  const int local = 0;
  const Range heap = heap_range();
  for (const Address foreign : {address_of(&local), heap.start - 16, heap.end, ~Address{15}}) {
    deallocate(pointer_to(foreign));
    CHECK(usable_size(pointer_to(foreign)) == 0);
  }
  CHECK(invalid_frees() == 4);
}

TEST_CASE_FIXTURE(EmptyHeap, "realloc of another allocator's block copies what can be read") {
  const GuardedPages pages(1);
  const std::string_view foreign = pages.at_the_edge("the last bytes of a mapping");
  void* block = reallocate(const_cast<char*>(foreign.data()), 3 * kPageSize);
  CHECK(std::memcmp(block, foreign.data(), foreign.size()) == 0);
  deallocate(block);
}

TEST_CASE_FIXTURE(EmptyHeap, "a large block is resized in place, and then counts as new") {
  void* block = allocate(2 * kMiB);
  CHECK(reallocate(block, kMiB) == block);
  CHECK_FALSE(page_map.at(address_of(block) + 3 * kMiB / 2).has_span());
  page_map.at(address_of(block)).span().states()[0].set(State::kOld);

  CHECK(reallocate(block, 2 * kMiB) == block);

  CHECK(state_of(address_of(block)) == State::kNew);
  CHECK(last_made_new == block_around(address_of(block) + 3 * kMiB / 2));
  CHECK(usage() == last_made_new.size());
  deallocate(block);
}

TEST_CASE_FIXTURE(EmptyHeap, "realloc loses nothing when the kernel moves only some pages") {
  const Range old = Range::sized(address_of(allocate(40 * kMiB)), 40 * kMiB);
  std::memset(pointer_to(old.start), 7, old.size());
  REQUIRE(page_heap.take_exactly(Range::sized(old.end, kUnitSize), false));

  // As when the barrier watches only part of the block.
  os::File device(os::call(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  uffdio_api handshake{.api = UFFD_API, .features = 0, .ioctls = 0};
  uffdio_register watched{
      .range = {old.start + kMiB, kMiB}, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  WARN((ioctl(device.number(), UFFDIO_API, &handshake) == 0 &&
        ioctl(device.number(), UFFDIO_REGISTER, &watched) == 0));

  void* block = reallocate(pointer_to(old.start), 2 * old.size());

  CHECK(is_filled_with(Range::sized(address_of(block), old.size()), 7));
  device.close();
  deallocate(block);
  page_heap.give(Range::sized(old.end, kUnitSize));
}

TEST_CASE_FIXTURE(EmptyHeap, "growth is reported only from the level of attention") {
  reported_growth = 0;
  policy.attention.set(3 * kMiB);
  void* below = allocate(2 * kMiB);
  CHECK(reported_growth == 0);
  void* above = allocate(2 * kMiB);
  CHECK(reported_growth == block_around(address_of(above)).size());
  deallocate(below);
  deallocate(above);
}

TEST_CASE_FIXTURE(EmptyHeap, "a late free may still look at a recycled span [type-stable-spans]") {
  void* first = allocate(100);
  Span& span = page_map.at(address_of(first)).span();
  const SizeClass size_class = span.size_class;
  deallocate(first);
  flush_this_thread();
  void* other = allocate(1000);

  span_needs_attention(span);
  CHECK(span.phase == Span::Phase::kUnused);
  CHECK(span.size_class == size_class);

  void* second = allocate(100);
  CHECK(&page_map.at(address_of(second)).span() == &span);
  span_needs_attention(span);
  CHECK(span.phase == Span::Phase::kOwned);
  deallocate(second);
  deallocate(other);
}

TEST_CASE_FIXTURE(EmptyHeap, "realloc frees a block that was parked while it waited for memory") {
  void* block = allocate(kMaxSmallSize);
  flush_this_thread();
  policy.attention.set(0);
  to_park = block;

  void* moved = reallocate(block, kMiB);

  CHECK(to_park == nullptr);
  CHECK(page_map.at(address_of(block)) == MapEntry());
  deallocate(moved);
}

TEST_CASE_FIXTURE(EmptyHeap, "realloc leaves the extent of a block that the parker claims first") {
  void* block = allocate(4 * kMiB);
  void* shrunk = nullptr;
  std::thread shrinker;
  {
    LockedSpan span(address_of(block));
    shrinker = std::thread(
        [&] { shrunk = reallocate_large(Range::sized(address_of(block), 4 * kMiB), kMiB); });
    while (counters.moving_bytes.get() == 0) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // For it to reach the lock.
    span->states()[0].set(State::kLeaked);
    CHECK(span.claim());
  }
  shrinker.join();

  CHECK(block_around(address_of(block)).size() == 4 * kMiB);
  LockedSpan(address_of(block)).let_go();
  deallocate(shrunk);
}

}  // namespace
}  // namespace gleaner::heap
