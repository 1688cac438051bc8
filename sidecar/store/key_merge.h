#pragma once

#include <algorithm>
#include <vector>

#include "sidecar/store/layer.h"

namespace varve::store {

// Walks the keys of several layers in order, each once.
class KeyMerge {
 public:
  struct Place {
    size_t layer;
    Extent extent;
  };

  explicit KeyMerge(const Layers& layers) {
    for (const auto& layer : layers) {
      heap_.push_back(
          {LayerIndex::Cursor(contents_.emplace_back(layer->load())->index), heap_.size()});
    }
    std::make_heap(heap_.begin(), heap_.end(), is_later);
  }

  // Returns false after the last key.
  bool next() {
    places_.clear();
    if (heap_.empty()) return false;
    key_ = heap_.front().cursor.key();
    while (!heap_.empty() && heap_.front().cursor.key() == key_) {
      std::pop_heap(heap_.begin(), heap_.end(), is_later);
      Source& source = heap_.back();
      places_.push_back({source.layer, source.cursor.extent()});
      source.cursor.next();
      if (source.cursor.done()) {
        heap_.pop_back();
      } else {
        std::push_heap(heap_.begin(), heap_.end(), is_later);
      }
    }
    return true;
  }

  const Key& key() const { return key_; }
  // In the order of the layers.
  const std::vector<Place>& places() const { return places_; }

  const io::File& file(size_t layer) const { return *contents_[layer]->file; }

 private:
  std::vector<std::shared_ptr<const Layer::Contents>> contents_;
  struct Source {
    LayerIndex::Cursor cursor;
    size_t layer;
  };

  static bool is_later(const Source& a, const Source& b) {
    return std::pair(a.cursor.key(), a.layer) > std::pair(b.cursor.key(), b.layer);
  }

  std::vector<Source> heap_;
  Key key_;
  std::vector<Place> places_;
};

}  // namespace varve::store
