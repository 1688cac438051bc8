#include "sidecar/store/index_budget.h"

#include <algorithm>
#include <vector>

namespace varve::store {

IndexBudget& IndexBudget::of_the_process() {
  static auto* const budget =
      new IndexBudget();  // Never destroyed, since layers may outlast main().
  return *budget;
}

void IndexBudget::set_limit(Amount limit) {
  const std::lock_guard lock(mutex_);
  ++clock_;
  limit_ = limit;
  trim();
}

IndexBudget::Amount IndexBudget::used() const {
  const std::lock_guard lock(mutex_);
  return {bytes_ + summary_bytes_, open_.size()};
}

uint64_t IndexBudget::indexes_share() const {
  return limit_.bytes - std::min(summary_bytes_, summaries_share());
}

bool IndexBudget::has_room_for(const Layer& layer) const {
  const std::lock_guard lock(mutex_);
  return bytes_ + layer.index_bytes() <= indexes_share() &&
         (open_.size() < limit_.files || open_.contains(&layer));
}

bool IndexBudget::is_too_large(uint64_t summary_bytes) const {
  const std::lock_guard lock(mutex_);
  return summary_bytes_ > summaries_share() && summary_bytes * summaries_ >= summary_bytes_;
}

void IndexBudget::add(const Layer& layer, std::shared_ptr<const Layer::Contents> contents) {
  const std::lock_guard lock(mutex_);
  layer.file_ = contents->file;
  layer.contents_ = std::move(contents);
  open_.insert(&layer);
  if (loaded_.insert(&layer).second) bytes_ += layer.index_bytes();
  trim();
}

void IndexBudget::add_file(const Layer& layer, std::shared_ptr<io::File> file) {
  const std::lock_guard lock(mutex_);
  if (open_.insert(&layer).second) layer.file_ = std::move(file);
  trim();
}

void IndexBudget::remove(const Layer& layer) {
  const std::lock_guard lock(mutex_);
  open_.erase(&layer);
  if (loaded_.erase(&layer) > 0) bytes_ -= layer.index_bytes();
}

void IndexBudget::add_summary(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  ++summaries_;
  summary_bytes_ += bytes;
}

void IndexBudget::remove_summary(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  --summaries_;
  summary_bytes_ -= bytes;
}

void IndexBudget::drop_index(const Layer& layer) {
  if (loaded_.erase(&layer) > 0) bytes_ -= layer.index_bytes();
  layer.contents_.store(nullptr);
}

std::vector<const Layer*> IndexBudget::oldest_first(const std::set<const Layer*>& layers) {
  std::vector<std::pair<uint64_t, const Layer*>> by_age;
  by_age.reserve(layers.size());
  for (const Layer* layer : layers) by_age.emplace_back(layer->used_at_, layer);
  std::ranges::sort(by_age);
  std::vector<const Layer*> sorted(layers.size());
  std::ranges::transform(by_age, sorted.begin(), [](const auto& each) { return each.second; });
  return sorted;
}

void IndexBudget::trim() {
  // A little further, so that the next load need not sort them again.
  const auto eased = [](uint64_t limit) { return limit - limit / 32; };
  if (open_.size() > limit_.files) {
    for (const Layer* layer : oldest_first(open_)) {
      if (open_.size() <= eased(limit_.files)) break;
      drop_index(*layer);
      open_.erase(layer);
      layer->file_.store(nullptr);
    }
  }
  if (bytes_ > indexes_share()) {
    for (const Layer* layer : oldest_first(loaded_)) {
      if (bytes_ <= eased(indexes_share())) break;
      drop_index(*layer);
    }
  }
}

}  // namespace varve::store
