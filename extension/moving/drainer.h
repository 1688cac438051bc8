#pragma once

#include <optional>
#include <vector>

#include "common/data_directory.h"
#include "extension/cache/hold.h"

namespace varve::moving {

// A worker's part in an attach, after the commit point: it waits until the files hold nothing that
// the sidecar cannot rebuild, and then frees their space.
class Drainer {
 public:
  // Does a little, and returns.
  void step();

 private:
  void drain();
  void free_space();

  std::optional<cache::Release> older_transactions_;
  uint64_t freeing_ = 0;
  std::vector<FoundRelationFile> stale_;
};

}  // namespace varve::moving
