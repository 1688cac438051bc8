#pragma once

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
 public:
  LayerMap() = default;
  explicit LayerMap(std::vector<LayerBounds> layers);

  // Passes positions in `layers`, until `visitor` returns false. Of layers that end at the same
  // LSN, an image comes first.
  void visit(const Key& key, Lsn lsn, absl::FunctionRef<bool(size_t)> visitor) const;

 private:
  struct Listed {
    uint32_t layer;
    uint32_t rank;  // Its place among all layers, newest first.
    Lsn earliest;   // The least first LSN of this layer and of those before it in the list.
  };

  size_t leaf_of(const Key& key) const;

  std::vector<LayerBounds> layers_;
  std::vector<Key> leaf_starts_;
  std::vector<std::vector<Listed>> nodes_;
};

}  // namespace varve::store
