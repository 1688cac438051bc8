#include "sidecar/store/lookup.h"

#include <algorithm>

namespace varve::store {

size_t Lookup::plan(std::span<const Stretch> history) {
  std::vector<Part>& parts = plans_.emplace_back();
  for (const auto& [key, wanted] : history) {
    for (size_t generation = 0; generation < lineage_.size(); ++generation) {
      const LsnRange own = lineage_[generation].lsns;
      const LsnRange lsns{std::max(wanted.first, own.first), std::min(wanted.last, own.last)};
      if (lsns.first <= lsns.last && plan_stretch(generation, {key, lsns}, parts)) {
        return plans_.size() - 1;
      }
    }
  }
  return plans_.size() - 1;
}

Cost Lookup::cost(size_t index) const {
  Cost cost;
  for (const Part& part : plans_[index]) {
    cost.layers += part.layer != nullptr ? 1 : 0;
    cost.bytes += part.size_bytes;
    cost.is_one_image = plans_[index].size() == 1 && part.layer != nullptr &&
                        part.layer->bounds().kind == LayerKind::kImage;
  }
  return cost;
}

const Layer::Contents& Lookup::contents_of(const Layer& layer) {
  std::shared_ptr<const Layer::Contents>& contents = contents_[&layer];
  if (!contents) contents = layer.loaded();
  if (!contents) {
    contents = layer.load();
    ++index_misses_;
  }
  return *contents;
}

bool Lookup::plan_stretch(size_t generation, const Stretch& stretch, std::vector<Part>& parts) {
  const Snapshot& snapshot = *lineage_[generation].snapshot;
  std::vector<Version> newest;
  bool has_base = snapshot.open->collect(stretch.key, stretch.lsns, newest);
  if (!has_base && snapshot.frozen)
    has_base = snapshot.frozen->collect(stretch.key, stretch.lsns, newest);
  if (!newest.empty()) parts.push_back({.stretch = stretch, .in_memory = std::move(newest)});
  if (has_base) return true;

  auto& walk = walks_[generation];
  if (!walk || !walk->serves(stretch.key, stretch.lsns.last)) {
    walk.emplace(snapshot.map, stretch.key, stretch.lsns.last);
  }
  walk->visit([&](size_t position) {
    const Layer& layer = *snapshot.layers[position];
    const LsnRange covered = layer.bounds().lsns;
    if (covered.last < stretch.lsns.first) return false;
    const Layer::Contents& contents = contents_of(layer);
    const auto extent = contents.index.find(stretch.key);
    if (!extent) return true;
    parts.push_back(
        {stretch, &layer, batch_.add(*contents.file, extent->offset, extent->size), extent->size});
    // The index does not say where in the layer a base is, so it counts only if all of it does.
    has_base = extent->has_base && stretch.lsns.contains(covered.first) &&
               stretch.lsns.contains(covered.last);
    return !has_base;
  });
  return has_base;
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
  for (const Part& part : plans_[index]) {
    if (take_part(part)) break;
  }
  std::reverse(found.begin(), found.end());
  return found;
}

}  // namespace varve::store
