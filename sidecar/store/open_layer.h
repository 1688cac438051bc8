#pragma once

#include <absl/container/flat_hash_map.h>

#include <shared_mutex>
#include <span>
#include <vector>

#include "sidecar/store/key.h"

namespace varve::store {

// The newest versions, in memory. One thread writes and any may read. Values never move, so a
// Version stays valid for as long as the layer lives.
class OpenLayer {
 public:
  struct Chain {
    Key key;
    std::span<const Version> versions;
  };

  // A key's LSNs must rise.
  void put(const Key& key, Version version);

  // Appends the key's versions in `lsns`, newest first, as far back as a base. Says if it met one.
  bool collect(const Key& key, LsnRange lsns, std::vector<Version>& out) const;

  // For the writing thread.
  size_t memory_bytes() const { return memory_bytes_; }
  // For when there will be no more puts.
  std::vector<Chain> sorted_chains() const;

 private:
  static constexpr size_t kBlockBytes = 256 << 10;

  std::string_view keep(std::string_view value);

  mutable std::shared_mutex mutex_;
  absl::flat_hash_map<Key, std::vector<Version>> chains_;
  std::vector<std::vector<char>> blocks_;
  size_t memory_bytes_ = 0;
};

}  // namespace varve::store
