// Takes a tenant out of service while it passes to another sidecar.
#pragma once

#include <atomic>
#include <string>

#include "common/error.h"

namespace varve::tenant {

// Computes wait this out, as they do an absent sidecar.
inline Error not_served(const std::string& tenant) {
  return Error(Code::kUnavailable, "this sidecar does not serve tenant \"{}\"", tenant)
      .with_hint("Set varve.sidecar to the one that does, or use \"varve tenant load\".");
}

class Gate {
 public:
  explicit Gate(std::string tenant) : tenant_(std::move(tenant)) {}

  bool is_open() const { return is_open_; }
  void require_open() const {
    if (!is_open_) throw not_served(tenant_);
  }
  // Throws if somebody else has closed it.
  void close() {
    if (!is_open_.exchange(false)) throw not_served(tenant_);
  }
  void open() { is_open_ = true; }

 private:
  std::string tenant_;
  std::atomic<bool> is_open_ = true;
};

}  // namespace varve::tenant
