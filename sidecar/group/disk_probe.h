#pragma once

#include <atomic>
#include <thread>

#include "common/posix.h"
#include "sidecar/group/timing.h"

namespace varve::group {

// Syncs a few bytes in a folder every second. A tenant's own writes cannot tell whether the disk is
// at fault, since they may also wait for its limits or its standbys. Thread-safe.
class DiskProbe {
 public:
  explicit DiskProbe(const fs::path& folder);

  // It has hung or failed for a long time.
  bool is_stalled(Instant now) const { return troubled_since_.load() < now - kStall; }

 private:
  void run(const std::stop_token& stop, const fs::path& path);

  std::atomic<Instant> troubled_since_ = Instant::max();
  std::jthread thread_;
};

}  // namespace varve::group
