#include "sidecar/store/lookup.h"

#include <algorithm>

namespace varve::store {

size_t Lookup::plan(std::span<const Stretch> history) {
  Plan& plan = plans_.emplace_back();
  for (const auto& [key, wanted] : history) {
    for (const auto& [snapshot, own] : lineage_) {
      const LsnRange lsns{std::max(wanted.first, own.first), std::min(wanted.last, own.last)};
      if (lsns.first <= lsns.last) plan_stretch(*snapshot, {key, lsns}, plan);
      if (plan.has_base) return plans_.size() - 1;
    }
  }
  return plans_.size() - 1;
}

Cost Lookup::cost(size_t index) const {
  const Plan& plan = plans_[index];
  Cost cost{.probes = plan.probes, .has_base = plan.has_base};
  for (const Part& part : plan.parts) {
    cost.layers += part.layer != nullptr ? 1 : 0;
    cost.bytes += part.extent.size;
    if (part.layer != nullptr && part.layer->bounds().kind == LayerKind::kImage)
      cost.image_bytes = part.extent.size;
  }
  cost.is_one_image = plan.parts.size() == 1 && cost.image_bytes > 0;
  return cost;
}

std::optional<Location> Lookup::sole_location(size_t index) const {
  const Plan& plan = plans_[index];
  if (!plan.has_base || plan.parts.size() != 1) return std::nullopt;
  const Part& part = plan.parts[0];
  if (part.layer == nullptr || !part.file->resident()) return std::nullopt;
  return Location{part.layer, part.stretch.key, part.extent};
}

bool Lookup::reads_any(size_t index, absl::FunctionRef<bool(const Layer&)> is_meant) const {
  return std::ranges::any_of(plans_[index].parts, [&](const Part& part) {
    return part.layer != nullptr && is_meant(*part.layer);
  });
}

const Layer::Contents& Lookup::contents_of(const Layer& layer, const Key& key) {
  const auto [entry, is_new] = contents_.try_emplace(&layer);
  std::shared_ptr<const Layer::Contents>& whole = entry->second;
  if (!whole) whole = layer.loaded();
  if (whole) return *whole;
  index_misses_ += is_new ? 1 : 0;

  const size_t number = layer.slice_of(key);
  std::shared_ptr<const Layer::Contents>& slice = slices_[{&layer, number}];
  if (slice) return *slice;
  slice = layer.load_slice(number);
  if (!slice) whole = layer.load();
  return slice ? *slice : *whole;
}

void Lookup::plan_stretch(const Snapshot& snapshot, const Stretch& stretch, Plan& plan) {
  std::vector<Version> newest;
  plan.has_base = snapshot.open->collect(stretch.key, stretch.lsns, newest) ||
                  (snapshot.frozen && snapshot.frozen->collect(stretch.key, stretch.lsns, newest));
  if (!newest.empty()) plan.parts.push_back({.stretch = stretch, .in_memory = std::move(newest)});
  if (plan.has_base) return;

  const size_t summaries = snapshot.map->visit(stretch.key, stretch.lsns, [&](const Layer& layer) {
    ++plan.probes;
    const Layer::Contents& contents = contents_of(layer, stretch.key);
    const auto extent = contents.index.find(stretch.key);
    if (!extent) return true;
    plan.parts.push_back({stretch, &layer, batch_.add(*contents.file, extent->offset, extent->size),
                          *extent, contents.file.get()});
    // The index does not say where in the layer a base is, so it counts only if all of it does.
    const LsnRange covered = layer.bounds().lsns;
    plan.has_base = extent->has_base && stretch.lsns.contains(covered.first) &&
                    stretch.lsns.contains(covered.last);
    return !plan.has_base;
  });
  plan.probes += summaries;
}

std::vector<Version> Lookup::versions(size_t index) {
  std::vector<Version> found;  // Newest first.
  const auto take = [&](const Version& version) {
    // An image may stand in the middle of a delta layer, whose older versions it replaces.
    while (version.base && !found.empty() && found.back().lsn <= version.lsn) found.pop_back();
    found.push_back(version);
    return version.base;
  };
  const auto take_part = [&](const Part& part) {
    if (part.layer == nullptr)
      return std::any_of(part.in_memory.begin(), part.in_memory.end(), take);
    const auto stored = part.layer->decode(part.stretch.key, batch_.bytes(part.read),
                                           decompressed_.emplace_front());
    return std::any_of(stored.rbegin(), stored.rend(), [&](const Version& version) {
      return part.stretch.lsns.contains(version.lsn) && take(version);
    });
  };
  for (const Part& part : plans_[index].parts) {
    if (take_part(part)) break;
  }
  std::reverse(found.begin(), found.end());
  return found;
}

}  // namespace varve::store
