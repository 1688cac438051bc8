#pragma once

#include <absl/container/flat_hash_map.h>

#include "sidecar/io/read_batch.h"
#include "sidecar/store/layer.h"

namespace varve::store {

// The layer indexes that one lookup uses. Of those that have been dropped it fetches slices, all
// that are wanted with one wait. The layers must outlive it.
class IndexSet {
 public:
  // Null if that takes a slice, which is then among the reads().
  const Layer::Contents* find(const Layer& layer, const Key& key);
  io::ReadBatch& reads() { return reads_; }
  // After they have been carried out.
  void take_reads();

  size_t size() const { return whole_.size(); }
  // How many were not in memory.
  size_t misses() const { return misses_; }

 private:
  struct Wanted {
    const Layer* layer;
    size_t slice;
    std::shared_ptr<io::File> file;
    size_t objects_read;
    size_t entries_read;
  };

  absl::flat_hash_map<const Layer*, std::shared_ptr<const Layer::Contents>> whole_;
  absl::flat_hash_map<std::pair<const Layer*, size_t>, std::unique_ptr<const Layer::Contents>>
      slices_;
  std::vector<Wanted> wanted_;
  io::ReadBatch reads_;
  size_t misses_ = 0;
};

}  // namespace varve::store
