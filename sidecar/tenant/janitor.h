#pragma once

#include <thread>

#include "sidecar/tenant/registry.h"

namespace varve::tenant {

// The background work: one thread compacts and collects, and another sees to expiry and idle
// branches, so that those never wait behind a long rewrite. A third makes followed servers'
// skeletons.
class Janitor {
 public:
  Janitor(Registry& registry, std::chrono::microseconds gc_interval,
          uint64_t skeleton_distance_bytes);

  // Does not wait.
  void stop() {
    for (std::jthread* thread : {&rewriter_, &tidier_, &roller_}) thread->request_stop();
  }

 private:
  std::jthread rewriter_;
  std::jthread tidier_;
  std::jthread roller_;
};

}  // namespace varve::tenant
