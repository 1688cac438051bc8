#pragma once

#include <thread>

#include "sidecar/store/index_budget.h"
#include "sidecar/tenant/registry.h"

namespace varve::tenant {

// The background work: one patrol compacts and collects, and another sees to expiry and idle
// branches, so that those never wait behind a long rewrite. A third makes followed servers'
// skeletons, and a thread keeps memory within its budget.
class Janitor {
 public:
  Janitor(Registry& registry, const Tuning& tuning);

  // Does not wait.
  void stop() {
    for (std::jthread* thread : {&rewriter_, &tidier_, &roller_, &governor_})
      thread->request_stop();
  }

 private:
  std::jthread rewriter_;
  std::jthread tidier_;
  std::jthread roller_;
  std::jthread governor_;
};

}  // namespace varve::tenant
