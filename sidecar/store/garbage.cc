#include "sidecar/store/garbage.h"

#include "sidecar/io/background.h"
#include "sidecar/store/compaction.h"
#include "sidecar/store/key_merge.h"

namespace varve::store {
namespace {

constexpr uint64_t kLargestImageBytes = 8 << 10;
// A layer is cheap if it frees this many times what has to be written for it.
constexpr uint64_t kCheapRatio = 16;
// A layer is small if a full one is this many times its size.
constexpr uint64_t kSmallRatio = 8;
// Small layers are joined, and a little garbage is removed, for up to this part of the gap's size.
constexpr uint64_t kTidyingRatio = 50;

// What GC would free and write for one layer.
struct Tally {
  std::shared_ptr<const Layer> layer;
  uint64_t held_bytes = 0;
  // The images of the keys that are read from it.
  uint64_t needed_bytes = 0;
  // The images of the keys for which it is the newest layer.
  uint64_t newest_bytes = 0;

  bool is_image() const { return layer->bounds().kind == LayerKind::kImage; }
};

std::vector<Tally> survey(const Layers& layers, const GapEnd& end) {
  std::vector<Tally> tallies;
  for (const auto& layer : layers) tallies.push_back({layer});
  for (KeyMerge merge(layers); merge.next();) {
    io::Background::offer_core();
    const auto& places = merge.places();
    for (const auto& [layer, extent] : places) tallies[layer].held_bytes += extent.size;
    if (!end.is_live(merge.key())) continue;

    const auto base = std::ranges::find_if(places, [](auto each) { return each.extent.has_base; });
    const std::span read(places.begin(), base == places.end() ? base : base + 1);
    uint64_t image_bytes = kUsualImageBytes;
    if (base != places.end()) {
      image_bytes = base->extent.size;
      if (!tallies[base->layer].is_image()) image_bytes = std::min(image_bytes, kLargestImageBytes);
    }
    for (const KeyMerge::Place& place : read) tallies[place.layer].needed_bytes += image_bytes;
    tallies[read.front().layer].newest_bytes += image_bytes;
  }
  return tallies;
}

uint64_t bytes_to_write(const std::vector<Tally>& tallies) {
  uint64_t bytes = 0;
  for (const Tally& each : tallies) bytes += each.newest_bytes;
  return bytes;
}

// Every delta, and the images that would then be largely garbage. Sparing the other images is what
// keeps the work in proportion to what has changed.
std::vector<Tally> choose_rewrites(std::vector<Tally> tallies, bool thorough, uint64_t file_bytes) {
  const auto first_spared = std::partition(tallies.begin(), tallies.end(), [&](const Tally& each) {
    return !each.is_image() || each.newest_bytes * 4 <= each.held_bytes * (thorough ? 3 : 2);
  });
  const uint64_t live_bytes = bytes_to_write(tallies);
  uint64_t budget = std::max(live_bytes / kTidyingRatio, file_bytes / kSmallRatio);
  if (thorough && live_bytes <= file_bytes) budget = live_bytes;

  std::vector<Tally> chosen(tallies.begin(), first_spared);
  const std::span spared(first_spared, tallies.end());
  std::ranges::sort(spared, {}, &Tally::newest_bytes);
  for (const Tally& each : spared) {
    const bool is_untidy = each.held_bytes < file_bytes / kSmallRatio ||
                           (thorough && each.newest_bytes < each.held_bytes);
    if (!is_untidy || each.newest_bytes > budget) continue;
    budget -= each.newest_bytes;
    chosen.push_back(each);
  }

  uint64_t freed = 0;
  for (const Tally& each : chosen) freed += each.held_bytes;
  const uint64_t written = bytes_to_write(chosen);
  const bool changes_nothing = chosen.size() == 1 && chosen[0].is_image() && freed == written;
  const bool is_worth_it = thorough || written * 2 <= freed;
  return is_worth_it && !changes_nothing ? chosen : std::vector<Tally>();
}

}  // namespace

Victims choose_victims(const Layers& layers, const GapEnd& end, bool thorough,
                       uint64_t file_bytes) {
  Victims victims;
  std::vector<Tally> others;
  for (Tally& each : survey(layers, end)) {
    if (each.needed_bytes > 0) {
      others.push_back(std::move(each));
    } else {
      victims.unread.push_back(each.layer);
    }
  }
  const std::vector<Tally> chosen = choose_rewrites(others, thorough, file_bytes);
  // Work that needs hardly any room is best done in one round, which leaves one layer.
  const bool is_slight = !chosen.empty() && bytes_to_write(chosen) <= file_bytes / kSmallRatio;
  const auto goes_first = [&](const Tally& each) {
    return !is_slight && each.needed_bytes * kCheapRatio <= each.held_bytes;
  };
  for (const Tally& each : others) {
    if (goes_first(each)) victims.cheap.push_back(each.layer);
  }
  for (const Tally& each : chosen) {
    if (!goes_first(each)) victims.rest.push_back(each.layer);
  }
  return victims;
}

}  // namespace varve::store
