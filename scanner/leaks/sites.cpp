#include "scanner/leaks/sites.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "lib/report/rate.h"

namespace gleaner::leaks {
namespace {

// No libm is linked. Newton's method, for values of one or more.
double square_root(double value) {
  double root = value;
  while (root * root > value * 1.001) root = (root + value / root) / 2;
  return root;
}

// A site that has freed lost blocks, or links them by offsets, hides its pointers as a habit.
// Offsets need the larger share, since any word may match by chance.
double doubtful_bytes(const Site& site) {
  const bool frees = site.freed_later * 100 >= site.sums.lost_samples;
  const bool links = site.matched_offset > 0 && site.matched_offset * 4 >= site.matched;
  return frees || links ? site.lost_bytes() : site.sums.came_back_bytes;
}

// Counted from the first lost block, where there are enough to say when the leak began.
double lost_per_hour(const Site& site, Nanos sampling_began, Nanos last_cycle) {
  constexpr Nanos kEnough = 8;
  const auto samples = static_cast<Nanos>(site.sums.lost_samples);
  const Nanos observed = last_cycle - sampling_began;
  const Nanos since_first = last_cycle - site.sums.first_lost_born;
  return per_hour(site.lost_bytes(), samples < kEnough
                                         ? observed
                                         : std::min(observed, since_first + since_first / samples));
}

}  // namespace

void Calibration::add_exact(heap::SizeClass size_class, std::size_t blocks) {
  counts_[size_class].exact += static_cast<double>(blocks);
}

void Calibration::add_sample(const Tracked& lost) {
  counts_[lost.size_class].estimated += lost.blocks;
  counts_[lost.size_class].samples += lost.samples;
}

double Calibration::factor(heap::SizeClass size_class) const {
  const auto [exact, estimated, samples] = counts_[size_class];
  if (size_class == heap::kLargeClass || estimated <= samples) return 1;
  // Any more than chance explains, at four standard errors, must be blocks from before sampling
  // began.
  const double most = 1 + 4 / square_root(samples) + 4 / samples;
  return std::min(std::max(exact, samples) / estimated, most);
}

Site* Sites::of(sampling::StackId stack) {
  const auto index = static_cast<std::size_t>(stack);
  if (!sites_.ensure(index + 1)) return nullptr;
  used_ = std::max(used_, index + 1);
  Site& site = sites_[index];
  if (const std::uint64_t fingerprint = fingerprint_of(stack); site.fingerprint != fingerprint) {
    site = {};
    site.fingerprint = fingerprint;
  }
  return &site;
}

void Sites::sum_up(std::span<const Tracked> all) {
  std::array<double, heap::kClassCount> factors{};
  for (heap::SizeClass size_class = 0; size_class < factors.size(); ++size_class) {
    factors[size_class] = calibration_.factor(size_class);
  }
  const Nanos last_checkpoint = checkpoints_.latest().time;
  for (Site& site : std::span(sites_.data(), used_)) site.sums = {};
  for (const Tracked& tracked : all) {
    Site* site = tracked.fate != Tracked::Fate::kUnproven ? of(tracked.stack) : nullptr;
    if (site == nullptr) continue;
    Site::Sums& sums = site->sums;
    const double factor = tracked.is_lost() ? factors[tracked.size_class] : 1;
    Amount& amount = !tracked.is_lost() ? sums.reached
                     : tracked.indirect ? sums.indirect
                                        : sums.direct;
    amount.bytes += tracked.bytes * factor;
    amount.blocks += tracked.blocks * factor;
    sums.samples += tracked.samples;
    if (!tracked.is_lost()) {
      sums.variance += tracked.bytes * tracked.bytes * (1 - 1 / tracked.blocks);
      if (tracked.born > last_checkpoint) sums.reached_anew += tracked.bytes;
      if (spurt_ && tracked.born > spurt_->began) {
        sums.reached_from_spurt[tracked.born > spurt_->halfway ? 1 : 0] += tracked.bytes;
      }
      continue;
    }
    if (tracked.came_back) sums.came_back_bytes += tracked.bytes * factor;
    if (sums.lost_samples == 0 || tracked.born < sums.first_lost_born) {
      sums.first_lost_born = tracked.born;
    }
    sums.lost_samples += tracked.samples;
  }
}

void Sites::note_cycle(std::span<const Tracked> all, Nanos time, std::size_t reached,
                       std::size_t usage) {
  sum_up(all);
  std::optional<Nanos> settled;
  sampling::read_climb([&](const sampling::Climb& climb) {
    settled = find_settling(climb, checkpoints_, time, reached, usage);
  });
  if (settled) add_checkpoint(*settled, reached);
  add_checkpoint(time, reached);
}

void Sites::note_exit(Nanos time, std::size_t reached, std::size_t min_growth) {
  least_growth_ = static_cast<double>(min_growth);
  if (reached / 2 < min_growth) return;  // A spurt is half the heap.
  sampling::read_climb(
      [&](const sampling::Climb& climb) { spurt_ = find_spurt(climb, reached, time); });
}

void Sites::add_checkpoint(Nanos time, std::size_t reached) {
  const std::size_t previous = checkpoints_.latest().slot;
  const std::size_t slot = checkpoints_.add(time, static_cast<double>(reached));
  for (Site& site : std::span(sites_.data(), used_)) {
    const Level before = site.reached_before[previous];
    const auto now = static_cast<float>(site.sums.reached.bytes);
    const auto anew = static_cast<float>(std::exchange(site.sums.reached_anew, 0));
    site.reached_before[slot] = {now, before.departed + std::max(before.bytes + anew - now, 0.0F)};
  }
}

std::optional<Growth> Sites::growth_of(const Site& site, Nanos sampling_began) const {
  const double bytes = site.sums.reached.bytes;
  if (bytes == 0) return std::nullopt;
  const double grain = site.sums.variance / bytes;
  const auto growth = find_growth(checkpoints_, site.reached_before, grain, sampling_began);
  if (growth || !spurt_) return growth;
  return find_growth(*spurt_, site.sums.reached_from_spurt, bytes, grain);
}

bool Sites::is_growth_of_interest(Nanos sampling_began) const {
  double grown = 0;
  for (std::size_t index = 0; index < used_ && grown < least_growth_; ++index) {
    grown += growth_of(sites_[index], sampling_began).value_or(Growth{}).bytes;
  }
  return grown >= least_growth_;
}

std::span<const Finding> Sites::findings(Nanos sampling_began, Nanos last_cycle) {
  const bool tells_growth = is_growth_of_interest(sampling_began);
  findings_.clear();
  for (std::uint32_t index = 0; index < used_; ++index) {
    const Site& site = sites_[index];
    Finding finding{sampling::StackId{index}, &site, 0, 0, std::nullopt};
    if (tells_growth) finding.growth = growth_of(site, sampling_began);
    if (site.sums.lost_samples > 0) {
      finding.doubtful_bytes = doubtful_bytes(site);
      finding.lost_per_hour = lost_per_hour(site, sampling_began, last_cycle);
    }
    if (site.sums.lost_samples > 0 || finding.growth) std::ignore = findings_.push(finding);
  }
  std::ranges::sort(findings_, std::greater(), [](const Finding& finding) {
    return std::pair(finding.site->lost_bytes(), finding.growth ? finding.growth->bytes : 0);
  });
  return {findings_.begin(), findings_.size()};
}

void Sites::forget() {
  sites_.wipe();
  used_ = 0;
  checkpoints_ = {};
  spurt_.reset();
  least_growth_ = 0;
  calibration_ = {};
}

}  // namespace gleaner::leaks
