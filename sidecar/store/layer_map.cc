#include "sidecar/store/layer_map.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace varve::store {
namespace {

// The key after `key`, or `key` itself if it is the greatest.
Key successor(const Key& key) {
  Key next = key;
  const bool wrapped = ++next.block == 0 && ++next.object.low == 0 && ++next.object.high == 0;
  return wrapped ? key : next;
}

}  // namespace

LayerMap::LayerMap(std::vector<LayerBounds> layers) : layers_(std::move(layers)) {
  for (const LayerBounds& layer : layers_) {
    leaf_starts_.push_back(layer.first_key);
    leaf_starts_.push_back(successor(layer.last_key));
  }
  std::sort(leaf_starts_.begin(), leaf_starts_.end());
  leaf_starts_.erase(std::unique(leaf_starts_.begin(), leaf_starts_.end()), leaf_starts_.end());
  nodes_.resize(2 * leaf_starts_.size());

  std::vector<uint32_t> newest_first(layers_.size());
  std::iota(newest_first.begin(), newest_first.end(), 0);
  std::sort(newest_first.begin(), newest_first.end(), [this](uint32_t a, uint32_t b) {
    return std::tie(layers_[a].lsns.last, layers_[a].kind) >
           std::tie(layers_[b].lsns.last, layers_[b].kind);
  });

  for (uint32_t rank = 0; rank < newest_first.size(); ++rank) {
    const LayerBounds& layer = layers_[newest_first[rank]];
    const auto list_in = [&](std::vector<Listed>& list) {
      const Lsn before = list.empty() ? Lsn::max() : list.back().earliest;
      list.push_back({newest_first[rank], rank, std::min(before, layer.lsns.first)});
    };
    size_t left = node_of(leaves_until(layer.first_key));
    size_t right = node_of(leaves_until(layer.last_key)) + 1;
    for (; left < right; left /= 2, right /= 2) {
      if (left % 2 == 1) list_in(nodes_[left++]);
      if (right % 2 == 1) list_in(nodes_[--right]);
    }
  }
}

size_t LayerMap::leaves_until(const Key& key) const {
  return std::upper_bound(leaf_starts_.begin(), leaf_starts_.end(), key) - leaf_starts_.begin();
}

// Node 0, which is not in the tree, for a key before all layers.
size_t LayerMap::node_of(size_t leaves_until) const {
  return leaves_until == 0 ? 0 : leaf_starts_.size() + leaves_until - 1;
}

LayerMap::Walk::Walk(const LayerMap& map, const Key& key, Lsn lsn)
    : map_(&map), leaves_until_(map.leaves_until(key)), lsn_(lsn) {
  for (size_t node = map.node_of(leaves_until_); node > 0; node /= 2) {
    const auto& list = map.nodes_[node];
    const auto first = std::partition_point(
        list.begin(), list.end(), [&](const Listed& each) { return each.earliest > lsn; });
    if (first != list.end()) lists_.emplace_back(first, list.end());
  }
}

bool LayerMap::Walk::serves(const Key& key, Lsn lsn) const {
  const auto& starts = map_->leaf_starts_;
  return lsn == lsn_ && (leaves_until_ == 0 || starts[leaves_until_ - 1] <= key) &&
         (leaves_until_ == starts.size() || key < starts[leaves_until_]);
}

bool LayerMap::Walk::find_next() {
  while (!lists_.empty()) {
    auto* newest = std::min_element(lists_.begin(), lists_.end(), [](const auto& a, const auto& b) {
      return a.front().rank < b.front().rank;
    });
    const uint32_t layer = newest->front().layer;
    *newest = newest->subspan(1);
    if (newest->empty()) lists_.erase(newest);
    if (map_->layers_[layer].lsns.first <= lsn_) {
      found_.push_back(layer);
      return true;
    }
  }
  return false;
}

void LayerMap::Walk::visit(absl::FunctionRef<bool(size_t)> visitor) {
  for (size_t i = 0; i < found_.size() || find_next(); ++i) {
    if (!visitor(found_[i])) return;
  }
}

}  // namespace varve::store
