#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

#include "sidecar/io/read_batch.h"
#include "sidecar/store/layer.h"

namespace varve::store {

// The layer indexes that one lookup uses. Of those that have been dropped it fetches slices, all
// that are wanted with one wait. The layers must outlive it.
class IndexSet {
 public:
  // Null if that takes a slice, which is then among the reads(). Unless the layer `is_needed` for
  // sure, it is also null in place of loading a whole index or reporting a damaged one.
  const Layer::Contents* find(const Layer& layer, const Key& key, bool is_needed);
  io::ReadBatch& reads() { return reads_; }
  // After they have been carried out.
  void take_reads();

  size_t size() const { return whole_.size(); }
  // How many were not in memory.
  size_t misses() const { return misses_; }

 private:
  struct Slice {
    const Layer* layer;
    size_t number;
    Layer::Contents contents;
    size_t objects_read;
    size_t entries_read;
    enum : uint8_t { kWanted, kRead, kDamaged } state = kWanted;
  };

  absl::flat_hash_map<const Layer*, std::shared_ptr<const Layer::Contents>> whole_;
  absl::node_hash_map<std::pair<const Layer*, size_t>, Slice> slices_;
  std::vector<Slice*> wanted_;
  io::ReadBatch reads_;
  size_t misses_ = 0;
};

}  // namespace varve::store
