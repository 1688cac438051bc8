// Takes a tenant out of service while it passes to another sidecar.
#pragma once

#include <atomic>
#include <string>

#include "common/error.h"
#include "sidecar/remote/mirror.h"

namespace varve::branch {

// Computes wait this out, as they do an absent sidecar.
inline Error not_served(const std::string& tenant) {
  return Error(Code::kUnavailable, "this sidecar does not serve tenant \"{}\"", tenant)
      .with_hint("Set varve.sidecar to the one that does, or use \"varve tenant load\".");
}

class Gate {
 public:
  // `mirror` may be null.
  Gate(std::string tenant, const remote::Mirror* mirror)
      : tenant_(std::move(tenant)), mirror_(mirror) {}

  // After an unload that got no answer, or on leaving a group, it stays shut until a round has
  // shown the tenant to be ours.
  bool is_open() const { return !is_closed_ && (mirror_ == nullptr || mirror_->is_in_charge()); }
  bool is_in_group() const { return mirror_ != nullptr && mirror_->is_in_group(); }
  // Until when a running server may still be looking for a group's new primary.
  std::chrono::steady_clock::time_point servers_expected_until() const {
    return is_in_group() ? made_at_ + std::chrono::seconds(3)
                         : std::chrono::steady_clock::time_point();
  }
  bool is_suspended() const { return is_closed_; }
  void require_open() const {
    if (!is_open()) throw not_served(tenant_);
  }
  // Throws if somebody else has closed it.
  void close() {
    if (is_closed_.exchange(true)) throw not_served(tenant_);
  }
  void open() { is_closed_ = false; }

 private:
  std::string tenant_;
  const remote::Mirror* mirror_;
  std::chrono::steady_clock::time_point made_at_ = std::chrono::steady_clock::now();
  std::atomic<bool> is_closed_ = false;
};

}  // namespace varve::branch
