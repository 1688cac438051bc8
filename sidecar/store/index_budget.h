// Bounds the layers whose index is in memory, and those whose file is open, in the whole process.
// Summaries count too. They cannot be dropped, so they are made coarser when they take over three
// quarters.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>

#include "sidecar/store/layer.h"

namespace varve::store {

class IndexBudget {
 public:
  struct Amount {
    uint64_t bytes = 0;
    uint64_t files = 0;
  };

  static IndexBudget& of_the_process();

  // Drops the layers that were used longest ago. Each call also moves on the clock that tells that.
  void set_limit(Amount limit);
  Amount used() const;
  // Whether its index would push out no other.
  bool has_room_for(const Layer& layer) const;
  // Whether a summary of this size is one of those that should shrink.
  bool is_too_large(uint64_t summary_bytes) const;

 private:
  friend class Layer;
  friend class Summary;

  void add(const Layer& layer, std::shared_ptr<const Layer::Contents> contents);
  void add_file(const Layer& layer, std::shared_ptr<io::File> file);
  void remove(const Layer& layer);
  void add_summary(uint64_t bytes);
  void remove_summary(uint64_t bytes);
  uint64_t summaries_share() const { return limit_.bytes / 4 * 3; }
  uint64_t indexes_share() const;
  void drop_index(const Layer& layer);
  static std::vector<const Layer*> oldest_first(const std::set<const Layer*>& layers);
  void trim();

  std::atomic<uint64_t> clock_ = 1;
  mutable std::mutex mutex_;
  Amount limit_{UINT64_MAX, UINT64_MAX};
  uint64_t bytes_ = 0;
  std::set<const Layer*> open_;
  std::set<const Layer*> loaded_;  // These are open too.
  uint64_t summaries_ = 0;
  uint64_t summary_bytes_ = 0;
};

}  // namespace varve::store
