#include "sidecar/store/lookup.h"

#include <algorithm>

namespace varve::store {
namespace {

// A plan cannot know how deep its base lies until it has the slices, so it asks for a few at once.
constexpr size_t kSlicesAtOnce = 10;

}  // namespace

size_t Lookup::plan(std::span<const Stretch> history) {
  const size_t index = begin_plan(history);
  finish_plans();
  return index;
}

size_t Lookup::begin_plan(std::span<const Stretch> history) {
  plans_.emplace_back();
  try_plan(plans_.size() - 1, history);
  return plans_.size() - 1;
}

void Lookup::finish_plans() {
  while (io::ReadBatch* slices = index_reads()) {
    slices->run(disk_);
    resume_plans();
  }
}

void Lookup::resume_plans() {
  indexes_.take_reads();
  for (const auto& [index, history] : std::exchange(unfinished_, {})) try_plan(index, history);
}

void Lookup::try_plan(size_t index, std::span<const Stretch> history) {
  Plan& plan = plans_[index] = {};
  bool goes_on = true;
  for (const auto& [key, wanted] : history) {
    for (const auto& [snapshot, own] : lineage_) {
      const LsnRange lsns{std::max(wanted.first, own.first), std::min(wanted.last, own.last)};
      if (goes_on && lsns.first <= lsns.last) goes_on = plan_stretch(*snapshot, {key, lsns}, plan);
    }
  }
  if (plan.slices_wanted > 0) {
    unfinished_.push_back({index, {history.begin(), history.end()}});
    return;
  }
  for (Part& part : plan.parts) {
    if (part.layer != nullptr)
      part.read = batch_.add(*part.file, part.extent.offset, part.extent.size);
  }
}

const Lookup::Plan& Lookup::finished_plan(size_t index) const {
  ensure(plans_[index].slices_wanted == 0, "a plan is finished before it is used");
  return plans_[index];
}

io::ReadBatch& Lookup::reads() {
  ensure(unfinished_.empty(), "plans are finished before they are read");
  return batch_;
}

Cost Lookup::cost(size_t index) const {
  const Plan& plan = finished_plan(index);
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

std::optional<Location> Lookup::last_location(size_t index) const {
  const Plan& plan = finished_plan(index);
  if (plan.parts.empty()) return std::nullopt;
  const Part& part = plan.parts[0];
  if (part.layer == nullptr || !part.extent.has_base || !part.file->resident() ||
      !part.stretch.lsns.contains(part.layer->bounds().lsns.last))
    return std::nullopt;
  return Location{part.layer, part.stretch.key, part.extent, part.stretch.lsns.first};
}

bool Lookup::reads_any(size_t index, absl::FunctionRef<bool(const Layer&)> is_meant) const {
  return std::ranges::any_of(finished_plan(index).parts, [&](const Part& part) {
    return part.layer != nullptr && is_meant(*part.layer);
  });
}

bool Lookup::plan_stretch(const Snapshot& snapshot, const Stretch& stretch, Plan& plan) {
  std::vector<Version> newest;
  plan.has_base = snapshot.open->collect(stretch.key, stretch.lsns, newest) ||
                  (snapshot.frozen && snapshot.frozen->collect(stretch.key, stretch.lsns, newest));
  if (!newest.empty()) plan.parts.push_back({.stretch = stretch, .in_memory = std::move(newest)});
  if (plan.has_base) return false;

  bool goes_on = true;
  const size_t summaries = snapshot.map->visit(stretch.key, stretch.lsns, [&](const Layer& layer) {
    ++plan.probes;
    const Layer::Contents* contents = indexes_.find(layer, stretch.key, plan.slices_wanted == 0);
    if (contents == nullptr) {
      goes_on = ++plan.slices_wanted < kSlicesAtOnce && layer.bounds().kind != LayerKind::kImage;
    } else if (const auto extent = contents->index.find(stretch.key)) {
      plan.parts.push_back(
          {.stretch = stretch, .layer = &layer, .extent = *extent, .file = contents->file.get()});
      // The index does not say where in the layer a base is, so it counts only if all of it does.
      const LsnRange covered = layer.bounds().lsns;
      plan.has_base = extent->has_base && stretch.lsns.contains(covered.first) &&
                      stretch.lsns.contains(covered.last);
      goes_on = !plan.has_base;
    }
    return goes_on;
  });
  plan.probes += summaries;
  return goes_on;
}

std::string_view Lookup::last_extent(size_t index) const {
  return batch_.bytes(finished_plan(index).parts.at(0).read);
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
  for (const Part& part : finished_plan(index).parts) {
    if (take_part(part)) break;
  }
  std::reverse(found.begin(), found.end());
  return found;
}

}  // namespace varve::store
