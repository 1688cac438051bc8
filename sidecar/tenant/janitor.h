#pragma once

#include <thread>

#include "sidecar/tenant/registry.h"

namespace varve::tenant {

// The background work: one thread compacts and collects, and another sees to expiry and idle
// branches, so that those never wait behind a long rewrite.
class Janitor {
 public:
  Janitor(Registry& registry, std::chrono::microseconds gc_interval);

 private:
  std::jthread rewriter_;
  std::jthread tidier_;
};

}  // namespace varve::tenant
