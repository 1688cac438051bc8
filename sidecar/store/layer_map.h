#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <vector>

#include "sidecar/store/layer.h"

namespace varve::store {

// Answers "which layers cover this key at or below this LSN", newest first. Immutable.
//
// It is a segment tree over keys. A layer is listed in the few nodes that together make up its key
// range, so those that cover a key are on the path from its leaf to the root, each list in LSN
// order. A query searches each list once and then merges them for as long as the caller wants.
class LayerMap {
  struct Listed {
    uint32_t layer;
    uint32_t rank;  // Its place among all layers, newest first.
    Lsn earliest;   // The least first LSN of this layer and of those before it in the list.
  };

 public:
  // One query. It remembers how far it got, so that neighbouring keys can share it.
  class Walk {
   public:
    Walk(const LayerMap& map, const Key& key, Lsn lsn);

    // Whether the same layers cover that.
    bool serves(const Key& key, Lsn lsn) const;
    // Passes positions in `layers`, until `visitor` returns false. Of layers that end at the same
    // LSN, an image comes first.
    void visit(absl::FunctionRef<bool(size_t)> visitor);

   private:
    bool find_next();

    const LayerMap* map_;
    size_t leaves_until_;
    Lsn lsn_;
    absl::InlinedVector<std::span<const Listed>, 16> lists_;
    absl::InlinedVector<uint32_t, 16> found_;
  };

  LayerMap() = default;
  explicit LayerMap(std::vector<LayerBounds> layers);

 private:
  // How many leaves start at or before the key.
  size_t leaves_until(const Key& key) const;
  size_t node_of(size_t leaves_until) const;

  std::vector<LayerBounds> layers_;
  std::vector<Key> leaf_starts_;
  std::vector<std::vector<Listed>> nodes_;
};

}  // namespace varve::store
